// Spends its time in checksum, called by buildReport, until it is killed.
"use strict";

function checksum(count) {
  let sum = 0;
  for (let i = 0; i < count; i++) sum = (sum * 31 + i) | 0;
  return sum;
}

function buildReport() {
  let total = 0;
  for (let i = 0; i < 20; i++) total ^= checksum(20000);
  return total;
}

for (let round = 0; ; round++) {
  buildReport();
  if (round === 50) require("fs").writeSync(1, "warm\n");
}
