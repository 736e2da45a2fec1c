//! Finds a binary's debug data, and puts a backend on each kind that it has.

use std::sync::Arc;

use super::companions::open_dwarf;
use super::search::Search;
use super::{debug_file, dsym, objects, pdb};
use crate::backend::Backend;
use crate::backend::dwarf::{self, CodeMap, Dwarf};
use crate::backend::go::Go;
use crate::backend::shifted::Shifted;
use crate::backend::symtab::SymbolTable;
use crate::binary::{Binary, Format, SectionMap, wasm};
use crate::error::Cause;

pub(crate) struct DebugData {
    /// The file that holds the DWARF, if any does.
    pub holder: Option<Arc<Binary>>,
    pub dwarf: Option<Dwarf>,
    /// Tried in order, after DWARF.
    pub others: Vec<Arc<dyn Backend>>,
    pub symbols: SymbolTable,
}

impl DebugData {
    pub(super) fn load(binary: &Arc<Binary>, sections: &SectionMap, search: &Arc<Search>) -> Self {
        let separate = find_separate(binary, search).map(Arc::new);
        let holder = separate.iter().chain([binary]).find(|file| dwarf::is_in(file)).cloned();
        if separate.as_ref().is_none_or(|file| !dwarf::is_in(file)) {
            search.note(
                "DWARF",
                &binary.path,
                holder.as_ref().ok_or_else(|| Cause::Unsuitable("it has no .debug_info".into())),
            );
        }

        let mut others: Vec<Arc<dyn Backend>> = Vec::new();
        let mut fullest = separate;
        match binary.format {
            Format::MachO if holder.is_none() => others
                .extend(objects::follow_debug_map(binary, search).map(|map| Arc::new(map) as _)),
            Format::Pe if holder.is_none() => {
                if let Some(pdb) = pdb::find(binary, search).map(Arc::new) {
                    others.push(pdb.clone());
                    fullest = Some(Arc::new(
                        binary.with_symbols(&pdb.path.clone(), move || pdb.symbols()),
                    ));
                }
            }
            Format::Wasm => others.extend(holder.as_ref().zip(wasm::code_in_dwarf(binary)).map(
                |(holder, (origin, sections))| {
                    let dwarf = open_dwarf(
                        binary,
                        holder.clone(),
                        CodeMap { sections, size_at_zero: None },
                        search,
                    );
                    Arc::new(Shifted { dwarf, origin }) as _
                },
            )),
            _ => {}
        }
        let go =
            Go::parse(binary).and_then(|go| search.note("Go function table", &binary.path, go));
        others.extend(go.map(|go| Arc::new(go) as _));

        let symbol_files = symbol_files(binary, fullest.as_ref(), search);
        let symbols = SymbolTable::new(
            &symbol_files,
            sections.clone(),
            search.warnings.clone(),
            search.budget.charge(0),
        );
        let dwarf = holder.clone().filter(|_| binary.format != Format::Wasm).map(|holder| {
            // Only ELF gives a symbol its exact size.
            let has_code_at_zero =
                binary.format == Format::Elf && !binary.is_relocatable && sections.is_code(0);
            let sizes = has_code_at_zero
                .then(|| symbols.find_aliases(0))
                .into_iter()
                .flatten()
                .map(|symbol| symbol.size);
            let code = CodeMap {
                sections: sections.clone(),
                size_at_zero: sizes.max().filter(|&size| size != 0),
            };
            open_dwarf(binary, holder, code, search)
        });

        let data = Self { holder, dwarf, others, symbols };
        search.explain(format_args!("backend: {}", data.backend_name()));
        data
    }

    /// Best first.
    pub fn backends(&self) -> impl Iterator<Item = &dyn Backend> {
        let dwarf = self.dwarf.iter().map(|dwarf| dwarf as &dyn Backend);
        dwarf.chain(self.others.iter().map(|backend| &**backend))
    }

    pub fn backend_name(&self) -> &'static str {
        self.backends().next().map_or("symtab", Backend::name)
    }
}

/// As in LLVM, a file found by build ID beats the binary's own DWARF.
fn find_separate(binary: &Binary, search: &Search) -> Option<Binary> {
    let by_container = match binary.format {
        _ if dwarf::is_in(binary) => None,
        Format::MachO => dsym::find(binary, search),
        Format::Wasm => debug_file::find_external(binary, search),
        Format::Elf | Format::Pe | Format::Gsym => None,
    };
    if by_container.is_some() {
        return by_container;
    }
    let by_build_id = debug_file::find_by_build_id(&binary.build_id, search);
    if dwarf::is_in(binary) || by_build_id.as_ref().is_some_and(dwarf::is_in) {
        return by_build_id;
    }
    let local = debug_file::find_by_debug_link(binary, search).or(by_build_id);
    if binary.format != Format::Elf || local.as_ref().is_some_and(dwarf::is_in) {
        return local;
    }
    debug_file::fetch(&binary.build_id, search).or(local)
}

/// The binary's full table, else the debug file's, else the binary's exports and MiniDebugInfo.
fn symbol_files(
    binary: &Arc<Binary>,
    separate: Option<&Arc<Binary>>,
    search: &Search,
) -> Vec<Arc<Binary>> {
    // Outside ELF, a table does not show whether it has been stripped.
    let own = Some(binary).filter(|binary| binary.format == Format::Elf);
    let full = own
        .into_iter()
        .chain(separate)
        .chain([binary])
        .find(|file| file.container.has_full_symbols());
    if full.is_none()
        && let Some(embedded) = debug_file::find_embedded(binary, search)
    {
        return vec![binary.clone(), Arc::new(embedded)];
    }
    let outcome = full.ok_or_else(|| {
        Cause::Unsuitable("it is stripped, so only exported names are known".into())
    });
    search.note("symbol table", &full.unwrap_or(binary).path, outcome);
    match full {
        // LLVM reads only the exports, and of aliases the last one wins: `glob`, not `glob@@GLIBC_2.27`.
        Some(full) if own.is_some_and(|own| !Arc::ptr_eq(own, full)) => {
            vec![full.clone(), binary.clone()]
        }
        _ => vec![full.unwrap_or(binary).clone()],
    }
}
