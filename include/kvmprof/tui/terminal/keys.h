#pragma once

namespace kvmprof::tui {

// A Unicode character, or one of the keys below.
using KeyCode = char32_t;

constexpr KeyCode kKeyTab = '\t';
constexpr KeyCode kKeyEnter = '\n';
constexpr KeyCode kKeyEscape = 0x1b;
constexpr KeyCode kKeyBackspace = 0x7f;

constexpr KeyCode kKeyUp = 0x110000;  // past the last character
constexpr KeyCode kKeyDown = kKeyUp + 1;
constexpr KeyCode kKeyLeft = kKeyUp + 2;
constexpr KeyCode kKeyRight = kKeyUp + 3;
constexpr KeyCode kKeyPageUp = kKeyUp + 4;
constexpr KeyCode kKeyPageDown = kKeyUp + 5;
constexpr KeyCode kKeyHome = kKeyUp + 6;
constexpr KeyCode kKeyEnd = kKeyUp + 7;
constexpr KeyCode kKeyBackTab = kKeyUp + 8;
constexpr KeyCode kKeyF1 = kKeyUp + 9;

}  // namespace kvmprof::tui
