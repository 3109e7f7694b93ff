#!/busybox sh
# shellcheck shell=dash
# Process 1 of the emulated host and of each guest. It loads the modules, runs /setup and then
# serves commands on the first virtio serial port; channel.py is the other end.
export HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin
/busybox mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*.ko; do
  insmod "$module"
done
# shellcheck source=/dev/null
. /setup

# The port appears some time after its driver, and a moment before it can be opened.
until set -- /dev/vport*p1 && [ -c "$1" ] && command exec 3<> "$1"; do
  sleep 0.05
done

# A request is a line: a token and a quoted command. The answer is TOKEN:out TOKEN:err TOKEN=status,
# without the spaces.
answer_requests() {
  while read -r token command <&3; do
    (eval "eval $command") < /dev/null > /run/out 2> /run/err 3>&-
    status=$?
    printf %s: "$token" > /run/token
    cat /run/token /run/out /run/token /run/err >&3
    # What the command left running must not write into the next answer.
    rm /run/out /run/err
    echo "$token=$status" >&3
  done
}

# The kernel argument LAB_INIT=PROGRAM makes that program process 1, with the agent beside it.
if [ -n "${LAB_INIT:-}" ]; then
  answer_requests &
  exec "$LAB_INIT" 3>&-
fi
answer_requests
