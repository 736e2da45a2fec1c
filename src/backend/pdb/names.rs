//! The names that a PDB keeps outside its modules: linkage names, variables, and inlined functions.

use std::cmp::Reverse;

use bstr::ByteSlice;
use foldhash::HashMap;
use pdb::{
    AddressMap, FallibleIterator, Id, IdData, IdIndex, IdInformation, SymbolData, SymbolTable,
    TypeInformation,
};

use crate::binary::pe::{meant_name, undecorate};
use crate::demangle;

// The crate sizes the lists in some records by an unchecked count, and a failed allocation cannot
// be contained. So it is given only these kinds to parse.

/// `S_LDATA32` and `S_PUB32`, in the old and the new form.
const GLOBAL_KINDS: [u16; 4] = [0x1007, 0x1009, 0x110c, 0x110e];

/// `LF_FUNC_ID`, `LF_MFUNC_ID` and `LF_STRING_ID`.
const ID_KINDS: [u16; 3] = [0x1601, 0x1602, 0x1605];

/// Classes, structures, unions and interfaces, in all their forms.
const CLASS_KINDS: [u16; 11] =
    [0x1004, 0x1005, 0x1006, 0x1504, 0x1505, 0x1506, 0x1519, 0x1608, 0x1609, 0x160a, 0x160b];

/// What the linker saw, and the static variables that it did not.
#[derive(Default)]
pub(super) struct Globals {
    /// By address.
    pub public: Vec<(u32, Box<[u8]>)>,
    pub variables: Vec<(u32, Box<[u8]>)>,
}

impl Globals {
    pub fn parse(table: &SymbolTable<'_>, map: &AddressMap<'_>, is_x86: bool) -> pdb::Result<Self> {
        let mut globals = Self::default();
        let mut symbols =
            table.iter().filter(|symbol| Ok(GLOBAL_KINDS.contains(&symbol.raw_kind())));
        while let Some(symbol) = symbols.next()? {
            let (list, offset, name) = match symbol.parse() {
                Ok(SymbolData::Public(public)) => {
                    let Some(name) = meant_name(public.name.as_bytes()) else { continue };
                    (
                        &mut globals.public,
                        public.offset,
                        if is_x86 { undecorate(name) } else { name },
                    )
                }
                Ok(SymbolData::Data(data)) if !data.global => {
                    (&mut globals.variables, data.offset, data.name.as_bytes())
                }
                _ => continue,
            };
            list.extend(offset.to_internal_rva(map).map(|address| (address.0, name.into())));
        }
        globals.public.sort_by_key(|&(address, _)| address);
        Ok(globals)
    }

    /// The linkage name of the function `name`. Functions that the linker folded share an address,
    /// and so do a class's two deleting destructors. The one that spells most of `name` is taken.
    pub fn linkage_name(&self, address: u32, name: &[u8]) -> &[u8] {
        let first = self.public.partition_point(|&(start, _)| start < address);
        let count = self.public[first..].partition_point(|&(start, _)| start == address);
        let mut aliases = self.public[first..][..count].iter().map(|(_, alias)| &**alias);
        let closest = || {
            // Thousands of empty functions may be folded. Only the likely ones are demangled.
            let (identifier, wanted) = (last_identifier(name), comparable(name));
            let likely = aliases.clone().filter(|alias| alias.contains_str(identifier));
            likely.min_by_key(|alias| {
                let text = comparable(&demangle::microsoft_text(alias));
                Reverse(
                    text.iter().zip(&wanted).take_while(|(ours, theirs)| ours == theirs).count(),
                )
            })
        };
        (count > 1).then(closest).flatten().or_else(|| aliases.next()).unwrap_or_default()
    }
}

/// The function's own identifier, or its class's if it has none. Any linkage name of it holds that.
fn last_identifier(name: &[u8]) -> &[u8] {
    let (mut depth, mut last) = (0_usize, &name[..0]);
    for part in name.split_str("::") {
        let bare = part.strip_prefix(b"~").unwrap_or(part);
        let length = bare.iter().take_while(|&&b| b.is_ascii_alphanumeric() || b == b'_').count();
        match &bare[..length] {
            b"operator" if depth == 0 => break,
            identifier @ [_, ..] if depth == 0 => last = identifier,
            _ => {}
        }
        depth = (depth + part.find_iter("<").count()).saturating_sub(part.find_iter(">").count());
    }
    last
}

/// A name without what a PDB and the demangler spell differently, and with the `(` that ends it.
fn comparable(name: &[u8]) -> Vec<u8> {
    const RESPELLED: [(&str, &str); 7] = [
        ("destructor'", "dtor'"),
        ("constructor ", "ctor "),
        ("struct ", ""),
        ("class ", ""),
        ("union ", ""),
        ("enum ", ""),
        (" ", ""),
    ];
    RESPELLED.iter().fold([name, b"("].concat(), |name, (from, to)| name.replace(from, to))
}

pub(super) type InlineNames = HashMap<IdIndex, Box<[u8]>>;

/// Each function's name with its namespace or class, as llvm-symbolizer prints an inlined one.
pub(super) fn inline_names<'a>(
    ids: &'a IdInformation<'_>,
    types: &TypeInformation<'_>,
) -> pdb::Result<InlineNames> {
    // Likewise, a finder is sized by the count in the header.
    if ids.len() > ids.iter().count()? || types.len() > types.iter().count()? {
        return Err(pdb::Error::InvalidTypeInformationHeader("it counts too many records"));
    }
    let parse_id = |id: Id<'a>| ID_KINDS.contains(&id.raw_kind()).then(|| id.parse().ok())?;
    let (mut type_finder, mut items) = (types.finder(), types.iter());
    while items.next()?.is_some() {
        type_finder.update(&items);
    }
    // A record refers only to earlier ones.
    let (mut id_finder, mut items) = (ids.finder(), ids.iter());
    let mut names = InlineNames::default();
    while let Some(item) = items.next()? {
        id_finder.update(&items);
        let (scope, name) = match parse_id(item) {
            Some(IdData::Function(function)) => {
                match function.scope.and_then(|scope| parse_id(id_finder.find(scope).ok()?)) {
                    Some(IdData::String(namespace)) => (Some(namespace.name), function.name),
                    _ => (None, function.name),
                }
            }
            Some(IdData::MemberFunction(function)) => {
                let class = type_finder.find(function.parent).ok();
                let class = class.filter(|class| CLASS_KINDS.contains(&class.raw_kind()));
                (class.and_then(|class| class.parse().ok()?.name()), function.name)
            }
            _ => continue,
        };
        let qualified = scope.map_or_else(
            || name.as_bytes().to_vec(),
            |scope| [scope.as_bytes(), b"::", name.as_bytes()].concat(),
        );
        names.insert(item.index(), qualified.into());
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_the_names_at_one_address_the_function_s_own_is_taken() {
        let functions = [
            ("Cart::`vector deleting destructor'", "??_ECart@@UEAAPEAXI@Z"),
            ("Cart::`scalar deleting destructor'", "??_GCart@@UEAAPEAXI@Z"),
            ("Till::`scalar deleting dtor'", "??_GTill@@UEAAPEAXI@Z"),
            ("Cart::Cart", "??0Cart@@QEAA@XZ"),
            ("Cart::~Cart", "??1Cart@@QEAA@XZ"),
            ("Cart::size", "?size@Cart@@QEBAHXZ"),
            ("Till::size", "?size@Till@@QEBAHXZ"),
            ("Till::operator<", "??MTill@@QEBA_NH@Z"),
            ("Box<int>::get", "?get@?$Box@H@@QEAAHXZ"),
            ("Box<shop::Box<int> >::get", "?get@?$Box@U?$Box@H@shop@@@@QEAAHXZ"),
            ("twice<int>", "??$twice@H@@YAHH@Z"),
            ("run_all", "run_all"),
            ("run", "run"),
        ];
        let public = functions.iter().map(|(_, mangled)| (16, mangled.as_bytes().into())).collect();
        let globals = Globals { public, ..Globals::default() };
        for (name, mangled) in functions {
            assert_eq!(globals.linkage_name(16, name.as_bytes()).as_bstr(), mangled);
        }
        assert_eq!(globals.linkage_name(16, b"unknown").as_bstr(), functions[0].1);
        assert_eq!(globals.linkage_name(32, b"run"), b"");
    }
}
