#!/bin/bash
# Rebuilds the fixtures of unusual binaries. Needs gcc, g++, gold, binutils for x86, 32-bit
# Arm, AArch64 and RISC-V, MinGW's gcc for i686, perl, and clang, lld and LLVM 22.
set -euo pipefail
out=$(cd "$(dirname "$0")" && pwd)
PATH=${LLVM_BIN:-/usr/lib/llvm-22/bin}:$PATH
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cp "$out"/src/* "$scratch"
cd "$scratch"
mkdir -p "$out"/{firmware,overlays,split,stubs,windows,containers}
flags=(-O1 "-ffile-prefix-map=$PWD=/src" -fno-ident)
bare=("${flags[@]}" -g -fno-pic -fno-asynchronous-unwind-tables)

# Firmware whose code starts at 0, where the linker also leaves what it discards.
# firmware NAME LINKER FIRST-OBJECT COMPILER…
firmware() {
    "${@:4}" -ffunction-sections -c firmware.c other.c
    "${@:4}" -c unused.c
    $2 -T firmware.ld --gc-sections -e "$([ "$3" ] && echo boot || echo run)" -z max-page-size=16 \
        $3 unused.o other.o firmware.o -o "$out/firmware/$1"
}
thumb=(clang --target=thumbv7m-none-eabi "${bare[@]}")
clang --target=thumbv7m-none-eabi -c vectors.s
arm-none-eabi-as -mcpu=cortex-m3 -g --debug-prefix-map "$PWD=/src" thumb.s -o thumb.o
firmware vectors-lld ld.lld vectors.o "${thumb[@]}"
firmware vectors-bfd "arm-none-eabi-ld -z noexecstack" vectors.o "${thumb[@]}" -gdwarf-4
firmware thumb-assembly "arm-none-eabi-ld -z noexecstack" thumb.o "${thumb[@]}"
firmware riscv ld.lld "" clang --target=riscv32-none-elf "${bare[@]}"
firmware lines-only ld.lld "" clang "${bare[@]}" -gline-tables-only -fdebug-info-for-profiling
firmware gcc-bfd ld.bfd "" gcc "${bare[@]}"
firmware gcc-gold ld.gold "" gcc "${bare[@]}"
clang "${bare[@]}" -nostdlib -static -fuse-ld=lld -Wl,--build-id plain.S -o "$out/firmware/untyped"
clang -nostdlib -static -fuse-ld=lld -Wl,--build-id,-e,outer nested.s -o "$out/firmware/nested"

# Four sections at one address.
gcc "${bare[@]}" -c radio.c motor.c resident.c
ld.bfd -T overlays.ld -z max-page-size=16 resident.o radio.o motor.o -o "$out/overlays/gcc"
"${thumb[@]}" -c radio.c motor.c resident.c
ld.lld -T overlays.ld -z max-page-size=16 resident.o radio.o motor.o -o "$out/overlays/thumb"

# Two units in one .dwo file, of which the first has a function of the second inlined. In the
# package they come after a third unit.
for version in 4 5; do
    split=(clang "${flags[@]}" -O2 -gdwarf-$version -gsplit-dwarf -ffile-compilation-dir=.)
    "${split[@]}" -Dstart=begin -c small.c -o small$version.o
    "${split[@]}" -flto -fuse-ld=lld -nostdlib -static -Wl,-e,start small$version.o caller.c callee.c \
        -Wl,-mllvm,-split-dwarf-cross-cu-references -o lto$version
    llvm-dwp small$version.dwo lto${version}-dwo/* -o "$out/split/lto$version.package"
    cp -R small$version.dwo lto$version lto${version}-dwo "$out/split"
done

# Stubs. stubs.txt has their addresses as the disassemblers label them.
# stubs NAME DISASSEMBLER LINKER COMPILER…
stubs() {
    "${@:4}" "${flags[@]}" -fPIC -fno-asynchronous-unwind-tables -c imports.c
    $3 -shared -z max-page-size=4096 -z norelro -z noseparate-code imports.o -o "$out/stubs/$1"
    $2 -d "$out/stubs/$1" | sed -n "s/^0*\([0-9a-f]*\) <\([a-z_]*@plt\)>:/$1 0x\1 \2/p"
}
{
    stubs x86_64-bfd objdump ld.bfd gcc -DINDIRECT
    stubs x86_64-ibt objdump "ld.bfd -z ibtplt" gcc -fcf-protection
    stubs x86_64-lld llvm-objdump ld.lld clang
    stubs i386-bfd objdump "ld.bfd -m elf_i386" gcc -m32
    stubs i386-ibt objdump "ld.bfd -m elf_i386 -z ibtplt" gcc -m32 -fcf-protection
    stubs aarch64-bfd aarch64-linux-gnu-objdump aarch64-linux-gnu-ld clang --target=aarch64-linux
    stubs aarch64-bti llvm-objdump "ld.lld -z pac-plt" clang --target=aarch64-linux -mbranch-protection=standard
    stubs arm-bfd arm-linux-gnueabihf-objdump arm-linux-gnueabihf-ld clang --target=armv7-linux-gnueabihf
    stubs arm-lld llvm-objdump ld.lld clang --target=armv7-linux-gnueabihf
    stubs thumb-bfd arm-linux-gnueabihf-objdump arm-linux-gnueabihf-ld clang --target=thumbv7m-none-eabi
    stubs riscv64-bfd riscv64-linux-gnu-objdump riscv64-linux-gnu-ld clang --target=riscv64-linux -march=rv64imafdc -mno-relax
    stubs riscv32-lld llvm-objdump ld.lld clang --target=riscv32-linux
    for arch in x86_64 arm64; do
        clang "${flags[@]}" --target=$arch-apple-macos11 -c imports.c
        ld64.lld -arch $arch -platform_version macos 11.0 11.0 -dylib -undefined dynamic_lookup \
            -install_name imports -no_adhoc_codesign imports.o -o "$out/stubs/macho-$arch"
        llvm-objdump --macho --indirect-symbols "$out/stubs/macho-$arch" | awk -v f=macho-$arch '
            /^Indirect/ { in_stubs = /__stubs/ }
            in_stubs && /^0x/ { sub(/^0x0*/, "0x", $1); print f, $1, substr($3, 2) "@plt" }'
    done
} > "$out/stubs/stubs.txt"

# Exports without section headers, by either kind of hash table.
for style in gnu sysv; do
    clang "${flags[@]}" -fPIC -shared -nostdlib -fuse-ld=lld -Wl,--hash-style=$style small.c -o "$out/containers/$style.so"
    llvm-objcopy --strip-sections "$out/containers/$style.so" "$out/containers/$style-bare.so"
done

# Labels and the linker's helper symbols in Windows programs.
link=(lld-link -lldmingw -entry:start -subsystem:console -safeseh:no -brepro)
i686-w64-mingw32-gcc "${flags[@]}" -g -nostdlib -Wl,-e,_start,--no-insert-timestamp windows.c -o "$out/windows/mingw.exe"
clang "${flags[@]}" -O0 --target=i686-w64-mingw32 -gdwarf -c windows.c
"${link[@]}" -debug:dwarf windows.o -out:"$out/windows/i686.exe"
clang "${flags[@]}" -O0 --target=x86_64-w64-mingw32 -c windows.c
"${link[@]}" -debug:symtab windows.o -out:"$out/windows/symbols.exe"
clang "${flags[@]}" -O0 --target=x86_64-w64-mingw32 -g -gcodeview -gno-codeview-command-line \
    -ffile-compilation-dir=/src -Xclang -object-file-name=windows.o -c windows.c
"${link[@]}" -debug -debug:symtab,full -pdbaltpath:program.pdb -pdbsourcepath:/src windows.o -out:program.exe
cp program.exe program.pdb "$out/windows"

# What llvm-symbolizer also opens.
clang "${flags[@]}" -gdwarf-5 -gembed-source -c small.c -o "$out/containers/embedded.o"
clang "${bare[@]}" -c small.c other.c
rm -f "$out/containers/library.a"
llvm-ar rcD "$out/containers/library.a" other.o small.o
for arch in armv6m armv7m armv7em; do
    clang "${bare[@]}" --target=$arch-apple-none-macho -Dadd=add_$arch -c small.c -o $arch.o
done
llvm-lipo -create armv6m.o armv7m.o armv7em.o -output "$out/containers/cortex-m.o"
clang "${flags[@]}" -g --target=powerpc-ibm-aix -fintegrated-as -c small.c -o "$out/containers/xcoff32.o"
clang "${flags[@]}" -g --target=powerpc64-ibm-aix -fintegrated-as -ffunction-sections -c small.c -o "$out/containers/xcoff64.o"

# Good files that two readers read differently.
llvm-mc -dwarf-version=5 -filetype=obj -triple=x86_64-linux directory.s -o directory.o
ld.lld --build-id directory.o -o "$out/containers/directory"
# Some tools leave the DWARF of a discarded function at 0, where wasm-ld writes -1. Here it lies
# over a function that has none.
clang "${flags[@]}" --target=wasm32 -c small.c
clang "${flags[@]}" --target=wasm32 -g -Dextern= -c other.c callee.c
wasm-ld --no-entry --export=add --export=from_other small.o other.o callee.o -o linked.wasm
perl -0777 -pe 's/\xff{4}/\0\0\0\0/g' linked.wasm > "$out/containers/discarded.wasm"
for name in one two; do
    mkdir $name
    cp user.cpp $name
    g++ "${bare[@]}" -DNAME=$name -I$name/.. -c $name/user.cpp -o $name.o
done
ld.bfd -e one -z max-page-size=16 -z noseparate-code one.o two.o -o "$out/containers/two-folders"

find "$out" -type f ! -name build.sh -exec chmod -x {} +
