#!/bin/bash
# Builds the programs in bin/, crashes them, and keeps what they print in logs/.
# Needs x86-64 Linux with clang, lld, gcc, gold and perf, and the right to read dmesg.
set -euo pipefail
cd "$(dirname "$0")"
llvm=${LLVM_BIN:-/usr/lib/llvm-22/bin}
here=$PWD
rm -rf bin logs
mkdir bin logs
common=(-g "-ffile-prefix-map=$here=/ci/src" -fno-omit-frame-pointer -Wl,--build-id)
small=(-Wl,-z,noseparate-code -Wl,--compress-debug-sections=zlib)

# With the runtime in a shared library, a sanitized program is small.
runtime=(-shared-libsan "-Wl,-rpath,$(dirname "$("$llvm/clang" -print-file-name=libclang_rt.asan-x86_64.so)")")
"$llvm/clang++" "${common[@]}" "${small[@]}" "${runtime[@]}" -O1 -fsanitize=address bugs.cpp -o bin/asan
"$llvm/clang++" "${common[@]}" "${small[@]}" "${runtime[@]}" -O1 -fsanitize=thread bugs.cpp -o bin/tsan
"$llvm/clang++" "${common[@]}" "${small[@]}" "${runtime[@]}" -O1 -fsanitize=undefined bugs.cpp -o bin/ubsan
g++ "${common[@]}" "${small[@]}" -O2 -fsanitize=address bugs.cpp -o bin/asan-gcc
# lld gives code an address that differs from its offset in the file.
"$llvm/clang++" "${common[@]}" -O1 -fuse-ld=lld bugs.cpp -o bin/plain
g++ "${common[@]}" "${small[@]}" -O1 -no-pie -rdynamic bugs.cpp -o bin/fixed
for linker in lld gold; do
  "$llvm/clang" "${common[@]}" -O1 -ffunction-sections -fuse-ld=$linker -Wl,--icf=all folded.c -o bin/folded-$linker
done

bare=(-g "-ffile-prefix-map=$here=/ci/src" -O1)
"$llvm/clang" "${bare[@]}" -c -fno-pic -mcmodel=kernel driver.c -o bin/my-driver.ko
"$llvm/ld.lld" --build-id=sha1 -e main --image-base=0xffffffff81000000 bin/my-driver.ko -o bin/vmlinux
"$llvm/clang" "${bare[@]}" -c --target=arm64-apple-macos13 driver.c -o driver.o
"$llvm/ld64.lld" -arch arm64 -platform_version macos 13 13 driver.o -o Driver
"$llvm/dsymutil" --flat Driver -o bin/Driver.dwarf
rm driver.o Driver

# The logs say that the programs ran in /ci/build, where no test will find them.
record() {
  local log=$1
  shift
  { env "$@" 2>&1 || true; } | sed "s|$here/bin|/ci/build|g; /^  0x\|^  [A-Z][A-Za-z ]*: *[0-9a-f][0-9a-f]\$/d" > "logs/$log.log"
}
export PATH=$llvm:$PATH
for bug in overflow use-after-free null leak; do
  record asan-$bug ASAN_OPTIONS=symbolize=0 "$here/bin/asan" $bug
  record asan-$bug.symbolized "$here/bin/asan" $bug
  record gcc-$bug ASAN_OPTIONS=symbolize=0 "$here/bin/asan-gcc" $bug
  record gcc-$bug.symbolized "$here/bin/asan-gcc" $bug
done
record asan-overflow.no-inlines ASAN_OPTIONS=symbolize_inline_frames=0 "$here/bin/asan" overflow
record asan-overflow.color ASAN_OPTIONS=symbolize=0:color=always "$here/bin/asan" overflow
record asan-overflow.markup ASAN_OPTIONS=enable_symbolizer_markup=1 "$here/bin/asan" overflow
record asan-null.markup ASAN_OPTIONS=enable_symbolizer_markup=1 "$here/bin/asan" null
record tsan-race TSAN_OPTIONS=symbolize=0 "$here/bin/tsan" race
record tsan-race.symbolized "$here/bin/tsan" race
record tsan-race.markup TSAN_OPTIONS=enable_symbolizer_markup=1 "$here/bin/tsan" race
record ubsan-add UBSAN_OPTIONS=symbolize=0:print_stacktrace=1:color=always "$here/bin/ubsan" add
record ubsan-add.symbolized UBSAN_OPTIONS=print_stacktrace=1 "$here/bin/ubsan" add
record ubsan-add.no-stack "$here/bin/ubsan" add
for program in plain fixed; do
  record $program-backtrace "$here/bin/$program" backtrace
  record $program-handler "$here/bin/$program" handler null
done
for linker in lld gold; do
  for path in left right either; do
    record folded-$linker-$path "$here/bin/folded-$linker" $path
  done
done
bin/plain null || record dmesg sh -c 'dmesg | grep "plain.*segfault" | tail -n 1'

data=$(mktemp)
profile() {
  local log=$1 lines=$2 show=$3
  shift 3
  perf record -q -N -e cpu-clock:u -o "$data" "$@" "$here/bin/plain" spin
  record "$log" sh -c "perf script -i $data $show | grep -E $lines"
}
profile perf-chain "-m 2 -B 1 -A 3 spin" "" -g
profile perf-flat "-m 3 'spin|MMAP.*/plain'" --show-mmap-events --buildid-mmap
rm -f "$data" "$data.old"

# From the real tool, for `--filter-markup`.
ids=$(mktemp -d)
id=$("$llvm/llvm-readelf" -n bin/vmlinux | sed -n 's/.*Build ID: //p')
mkdir -p "$ids/.build-id/${id:0:2}"
cp bin/vmlinux "$ids/.build-id/${id:0:2}/${id:2}.debug"
address() { printf '%#x' $((0x$("$llvm/llvm-nm" bin/vmlinux | sed -n "s/^ffffffff81\(.*\) . $1\$/\1/p") + 0x70000000 + $2)); }
sed "s/@ID/$id/; s/@RESET/$(address reset 0)/g; s/@AFTER/$(address reset 1)/g; s/@SINK/$(address sink 0)/g; s/@ESC/\x1b/g; s/@CR/\r/" \
  markup.in > logs/markup.txt
for color in never always; do
  "$llvm/llvm-symbolizer" --filter-markup --color=$color --debug-file-directory="$ids" \
    < logs/markup.txt > logs/markup.$color.out 2> logs/markup.$color.err
done
rm -r "$ids"
