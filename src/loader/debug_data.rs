//! Finds a binary's debug data, and puts a backend on each kind that it has.

use std::sync::Arc;

use super::companions::open_dwarf;
use super::search::Search;
use super::{debug_file, dsym, objects, pdb};
use crate::backend::Backend;
use crate::backend::dwarf::{self, CodeMap, Dwarf};
use crate::backend::go::Go;
use crate::backend::pdb::Pdb;
use crate::backend::shifted::Shifted;
use crate::backend::symtab::SymbolTable;
use crate::binary::{Binary, Format, SectionMap, wasm};
use crate::model::error::Cause;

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

        let pdb = (binary.format == Format::PE && holder.is_none())
            .then(|| pdb::find(binary, search).map(Arc::new))
            .flatten();
        let others = find_others(binary, holder.as_ref(), pdb.clone(), search);

        let pdb_symbols =
            pdb.map(|pdb| binary.with_symbols(&pdb.path.clone(), move || pdb.symbols()));
        let fullest = pdb_symbols.map(Arc::new).or(separate);
        let symbol_files = symbol_files(binary, fullest.as_ref(), search);
        let symbols = SymbolTable::new(
            &symbol_files,
            sections.clone(),
            search.warnings.clone(),
            search.budget.charge(0),
        );
        let dwarf = holder.clone().filter(|_| binary.format != Format::WASM).map(|holder| {
            // Only ELF gives a symbol its exact size.
            let has_code_at_zero =
                binary.format == Format::ELF && !binary.is_relocatable && sections.is_code(0);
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

/// The backends besides plain DWARF, best first. `holder` is the file with the DWARF.
fn find_others(
    binary: &Arc<Binary>,
    holder: Option<&Arc<Binary>>,
    pdb: Option<Arc<Pdb>>,
    search: &Arc<Search>,
) -> Vec<Arc<dyn Backend>> {
    let has_debug_map = binary.format == Format::MACH_O && holder.is_none();
    let found = [
        has_debug_map.then(|| objects::follow_debug_map(binary, search)).flatten().map(shared),
        pdb.map(|pdb| pdb as _),
        holder.and_then(|holder| open_wasm_dwarf(binary, holder, search)).map(shared),
        Go::parse(binary)
            .and_then(|go| search.note("Go function table", &binary.path, go))
            .map(shared),
    ];
    found.into_iter().flatten().collect()
}

fn shared(backend: impl Backend + 'static) -> Arc<dyn Backend> {
    Arc::new(backend)
}

/// WebAssembly's DWARF counts addresses from the code section.
fn open_wasm_dwarf(
    binary: &Arc<Binary>,
    holder: &Arc<Binary>,
    search: &Arc<Search>,
) -> Option<Shifted> {
    let (origin, sections) =
        (binary.format == Format::WASM).then(|| wasm::code_in_dwarf(binary))??;
    let code = CodeMap { sections, size_at_zero: None };
    Some(Shifted { dwarf: open_dwarf(binary, holder.clone(), code, search), origin })
}

/// As in LLVM, a file found by build ID beats the binary's own DWARF.
fn find_separate(binary: &Binary, search: &Search) -> Option<Binary> {
    let by_container = match binary.format {
        _ if dwarf::is_in(binary) => None,
        Format::MACH_O => dsym::find(binary, search),
        Format::WASM => debug_file::find_external(binary, search),
        _ => None,
    };
    if by_container.is_some() {
        return by_container;
    }
    let by_build_id = debug_file::find_by_build_id(&binary.build_id, search);
    if dwarf::is_in(binary) || by_build_id.as_ref().is_some_and(dwarf::is_in) {
        return by_build_id;
    }
    let local = debug_file::find_by_debug_link(binary, search).or(by_build_id);
    if binary.format != Format::ELF || local.as_ref().is_some_and(dwarf::is_in) {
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
    let own = Some(binary).filter(|binary| binary.format == Format::ELF);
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
