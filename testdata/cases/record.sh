#!/bin/bash
# Records what the real tools say in each *.case file: `.ci/run testdata/cases/record.sh`.
# The cases were last recorded with LLVM 22.1.8 and binutils 2.46.1.
#
#   # a comment      $ a command, run in ../elf      < a line of its stdin
#   > stdout         ! stderr                        ? exit status, unless 0
#
# To add a case, write its `$` and `<` lines and run this script, which fills in the rest.
set -euo pipefail
cd "$(dirname "$0")/../elf"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
ln -s "${GNU_ADDR2LINE:?must name binutils 2.46}" "$scratch/addr2line"
export PATH=$scratch:${LLVM_BIN:-/usr/lib/llvm-22/bin}:$PATH DEBUGINFOD_URLS=

finish_case() {
    [ -n "$command" ] || return 0
    local status=0
    bash -c "$command" < "$scratch/in" > "$scratch/out" 2> "$scratch/err" || status=$?
    sed 's/^./ &/; s/^/>/' "$scratch/out"
    sed 's/^./ &/; s/^/!/' "$scratch/err"
    [ $status -eq 0 ] || echo "? $status"
    command=
}

for file in ../cases/*.case; do
    command=
    while IFS= read -r line; do
        case $line in
        [\>!?]*) continue ;;
        '<'*) printf '%s\n' "${line:2}" >> "$scratch/in" ;;
        '$ '*) finish_case; command=${line:2}; : > "$scratch/in" ;;
        *) finish_case ;;
        esac
        printf '%s\n' "$line"
    done < "$file" > "$scratch/case"
    finish_case >> "$scratch/case"
    cp "$scratch/case" "$file"
done
