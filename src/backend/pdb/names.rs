//! The names that a PDB keeps outside its modules: linkage names, variables, and inlined functions.

use foldhash::HashMap;
use pdb::{
    AddressMap, FallibleIterator, Id, IdData, IdIndex, IdInformation, SymbolData, SymbolTable,
    TypeInformation,
};

use crate::binary::pe::undecorate;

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
                    let name = public.name.as_bytes();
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
    /// so one that spells the same name is preferred.
    pub fn linkage_name(&self, address: u32, name: &[u8]) -> &[u8] {
        let first = self.public.partition_point(|&(start, _)| start < address);
        let aliases = self.public[first..]
            .iter()
            .take_while(|&&(start, _)| start == address)
            .map(|(_, name)| &**name);
        let unqualified = name.rsplit(|&byte| byte == b':').next().unwrap_or(name);
        let spells_it = |alias: &&[u8]| {
            *alias == name
                || alias.strip_prefix(b"?").and_then(|rest| rest.split(|&byte| byte == b'@').next())
                    == Some(unqualified)
        };
        aliases.clone().find(spells_it).or_else(|| aliases.clone().next()).unwrap_or_default()
    }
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
