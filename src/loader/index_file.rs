//! Finds a binary's index, and makes sure that it is current.

use std::path::PathBuf;

use foldhash::HashSet;

use super::debug_data::DebugData;
use super::gsym_file;
use super::index_store::{Key, Store};
use super::search::Search;
use crate::backend::dwarf;
use crate::backend::indexed::Indexed;
use crate::backend::symtab::SymbolTable;
use crate::binary::{Binary, Contents, Format, Section, SectionKind};
use crate::format::index::{self, Description, Index, Provenance, Rank};
use crate::model::error::{Cause, Result};

const ROLE: &str = "index";

/// `debug` is called only if the index could be out of date.
pub(super) fn find<'a>(
    binary: &Binary,
    search: &Search,
    debug: impl Fn() -> &'a DebugData,
) -> Option<Indexed> {
    let accept = |path: &PathBuf, index| {
        Indexed::new(index, path.clone(), binary.section_map(), search.warnings.clone())
    };
    if binary.format == Format::GSYM {
        return Some(accept(&binary.path, Index::parse(binary.contents.bytes()).ok()?));
    }
    let key = Key::of(binary);
    let open = |path: &PathBuf, contents: Result<Contents>| {
        let index = Index::parse(contents?.bytes())?;
        check_identity(&index.description, binary, &key)?;
        check_current(&index, binary, &debug)?;
        Ok(accept(path, index))
    };
    let stored = stores(search).filter_map(|store| store.place_to_look(&key).ok());
    stored
        .into_iter()
        .find_map(|path| search.note(ROLE, &path, open(&path, Contents::open(&path))))
        .or_else(|| {
            // One that is shipped has a GSYM file's name. Any other file there is not our business.
            gsym_file::places(binary, search).find_map(|path| {
                let contents = Contents::open(&path)
                    .ok()
                    .filter(|contents| index::is_index(contents.bytes()))?;
                search.note(ROLE, &path, open(&path, Ok(contents)))
            })
        })
}

/// The index with this build ID, to stand in for a binary that is not at hand.
pub(super) fn find_by_build_id(build_id: &[u8], search: &Search) -> Option<Binary> {
    let key = Key::of_build_id(build_id);
    let places = stores(search).filter_map(|store| store.path_for(&key).ok());
    search.find_map(ROLE, places, |file| {
        let binary = stand_in(file)?;
        super::search::check_build_id(&binary, build_id).map(|()| binary)
    })
}

/// Makes an index that is opened as a binary look like the one that it describes.
pub(super) fn stand_in(mut file: Binary) -> Result<Binary> {
    if file.format == Format::GSYM && index::is_index(file.contents.bytes()) {
        let description = Index::parse(file.contents.bytes())?.description;
        (file.build_id, file.base_address) = (description.build_id, description.base_address);
        (file.address_size, file.is_relocatable) =
            (description.address_size, description.is_relocatable);
        (file.sections, file.segments) = (description.sections, description.segments);
    }
    Ok(file)
}

fn stores(search: &Search) -> impl Iterator<Item = Store> {
    search
        .options
        .cache_directory
        .iter()
        .chain(&search.options.index_directories)
        .map(|directory| Store::new(directory))
}

fn check_identity(description: &Description, binary: &Binary, key: &Key<'_>) -> Result<()> {
    let code = |sections: &mut dyn Iterator<Item = &Section>| -> Vec<_> {
        sections
            .filter(|section| section.kind == SectionKind::Code)
            .map(|section| (section.address, section.size))
            .collect()
    };
    // A build can be told to use a fixed ID, so compare the layout too, if any is left of it.
    let is_same_layout = binary.sections.len() <= 1
        || code(&mut description.sections.iter()) == code(&mut binary.section_map().iter());
    if description.build_id == binary.build_id
        && is_same_layout
        && description.content_hash == key.content_hash()?
    {
        Ok(())
    } else {
        Err(Cause::Unsuitable("it describes another build".into()))
    }
}

fn check_current<'a>(
    index: &Index,
    binary: &Binary,
    debug: impl Fn() -> &'a DebugData,
) -> Result<()> {
    let (indexed, has_id) = (index.description.provenance, !binary.build_id.is_empty());
    // An ELF build ID covers the debug data, where a Mach-O UUID does not. So nothing better than
    // what a complete index has can turn up, and there is no need to look.
    let is_complete = indexed.rank == Rank::Full && indexed.has_full_symbols && !indexed.has_gaps;
    let is_vouched_for = is_complete && binary.format == Format::ELF && has_id;
    if is_vouched_for
        && (!dwarf::is_in(binary) || dwarf::fingerprint(binary)? == indexed.fingerprint)
    {
        return Ok(());
    }
    let current = provenance(debug())?;
    let is_changed = current.fingerprint != indexed.fingerprint;
    // Renaming a function changes no code, nor the build ID that GNU ld gives without debug data.
    let may_be_renamed =
        current.rank == Rank::Symbols && is_changed && (indexed.rank == Rank::Symbols || !has_id);
    let complaint =
        if (current.rank, current.has_full_symbols) > (indexed.rank, indexed.has_full_symbols) {
            "better debug data has turned up since it was made"
        } else if may_be_renamed && !has_every_symbol(index, &debug().symbols)? {
            "the symbols have changed since it was made"
        } else if current.rank < indexed.rank {
            return Ok(());
        } else if is_changed && current.rank != Rank::Symbols {
            "the debug data has changed since it was made"
        } else if indexed.has_gaps {
            "some of the debug data was missing or damaged when it was made"
        } else {
            return Ok(());
        };
    Err(Cause::Unsuitable(complaint.into()))
}

/// Stripping only takes symbols away.
fn has_every_symbol(index: &Index, symbols: &SymbolTable) -> Result<bool> {
    if !symbols.is_full() {
        return Ok(true);
    }
    let indexed = (0..index.symbol_count())
        .map(|position| index.symbol(position).map(|symbol| (symbol.name, symbol.address)))
        .collect::<Result<HashSet<_>>>()?;
    let mut present = symbols.entries().iter().map(|entry| symbols.symbol(entry));
    Ok(present.all(|symbol| indexed.contains(&(symbol.name, symbol.address))))
}

/// Whether `index` is current, and has more than one made from `debug` with that `provenance`.
pub(super) fn is_better(
    index: &Index,
    provenance: Provenance,
    binary: &Binary,
    debug: &DebugData,
) -> bool {
    let worth = |it: Provenance| (it.rank, it.has_full_symbols, !it.has_gaps);
    let stored = index.description.provenance;
    let has_more = worth(stored) > worth(provenance)
        || provenance.rank == Rank::Symbols && index.symbol_count() > debug.symbols.entries().len();
    has_more
        && check_identity(&index.description, binary, &Key::of(binary)).is_ok()
        && check_current(index, binary, || debug).is_ok()
        && index.check_all().is_ok()
}

/// What an index made now would be drawn from. Gaps show only once all of it has been read.
pub(super) fn provenance(debug: &DebugData) -> Result<Provenance> {
    let best = debug.backends().min_by_key(|backend| std::cmp::Reverse(backend.rank()));
    let rank = best.map_or(Rank::Symbols, |backend| backend.rank());
    let mut fingerprint = best.map_or(Ok(0), |backend| backend.fingerprint())?;
    if rank == Rank::Symbols {
        fingerprint ^= u64::from(debug.symbols.checksum());
    }
    Ok(Provenance { rank, fingerprint, has_full_symbols: debug.symbols.is_full(), has_gaps: false })
}
