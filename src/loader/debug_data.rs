//! Finds a binary's debug data, and puts a backend on each kind that it has.

use std::sync::Arc;

use super::companions::CompanionSearch;
use super::debug_file;
use super::search::Search;
use crate::backend::Backend;
use crate::backend::dwarf::{self, CodeMap, Dwarf};
use crate::backend::symtab::SymbolTable;
use crate::binary::{Binary, SectionMap};
use crate::error::Cause;

pub(crate) struct DebugData {
    /// The file that holds the DWARF, if any does.
    pub holder: Option<Arc<Binary>>,
    pub dwarf: Option<Dwarf>,
    /// Tried in order, after DWARF.
    pub others: Vec<Box<dyn Backend>>,
    pub symbols: SymbolTable,
}

impl DebugData {
    pub(super) fn load(binary: &Arc<Binary>, sections: &SectionMap, search: &Arc<Search>) -> Self {
        let separate = find_separate(binary, search).map(Arc::new);
        let holder = separate
            .iter()
            .chain([binary])
            .find(|file| dwarf::is_in(file))
            .cloned();
        if separate.as_ref().is_none_or(|file| !dwarf::is_in(file)) {
            search.note(
                "DWARF",
                &binary.path,
                holder
                    .as_ref()
                    .ok_or_else(|| Cause::Unsuitable("it has no .debug_info".into())),
            );
        }

        let symbol_files = symbol_files(binary, separate.as_ref(), search);
        let symbols = SymbolTable::new(
            &symbol_files,
            sections.clone(),
            search.warnings.clone(),
            search.budget.charge(0),
        );
        let dwarf = holder.clone().map(|holder| {
            let has_code_at_zero = !binary.is_relocatable && sections.is_code(0);
            let sizes = has_code_at_zero
                .then(|| symbols.find_aliases(0))
                .into_iter()
                .flatten()
                .map(|symbol| symbol.size);
            let code = CodeMap {
                sections: sections.clone(),
                size_at_zero: sizes.max().filter(|&size| size != 0),
            };
            let companions = CompanionSearch {
                binary: binary.clone(),
                holder: holder.clone(),
                search: search.clone(),
            };
            Dwarf::new(
                holder,
                code,
                Arc::new(companions),
                search.budget.clone(),
                search.warnings.clone(),
            )
        });

        let data = Self {
            holder,
            dwarf,
            others: Vec::new(),
            symbols,
        };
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
    let by_build_id = debug_file::find_by_build_id(&binary.build_id, search);
    if dwarf::is_in(binary) || by_build_id.as_ref().is_some_and(dwarf::is_in) {
        return by_build_id;
    }
    debug_file::find_by_debug_link(binary, search).or(by_build_id)
}

/// The binary's full table, else the debug file's, else the binary's exports.
fn symbol_files(
    binary: &Arc<Binary>,
    separate: Option<&Arc<Binary>>,
    search: &Search,
) -> Vec<Arc<Binary>> {
    let full = [binary]
        .into_iter()
        .chain(separate)
        .find(|file| file.container.has_full_symbols());
    let outcome = full.ok_or_else(|| {
        Cause::Unsuitable("it is stripped, so only exported names are known".into())
    });
    search.note("symbol table", &full.unwrap_or(binary).path, outcome);
    vec![full.unwrap_or(binary).clone()]
}
