//! The names that a PDB keeps outside its modules: linkage names, variables, and inlined functions.

use foldhash::HashMap;
use pdb::{
    AddressMap, FallibleIterator, IdData, IdIndex, IdInformation, SymbolData, SymbolTable,
    TypeInformation,
};

use crate::binary::pe::undecorate;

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
        let mut symbols = table.iter();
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
pub(super) fn inline_names(
    ids: &IdInformation<'_>,
    types: &TypeInformation<'_>,
) -> pdb::Result<InlineNames> {
    let (mut type_finder, mut items) = (types.finder(), types.iter());
    while items.next()?.is_some() {
        type_finder.update(&items);
    }
    // A record refers only to earlier ones.
    let (mut id_finder, mut items) = (ids.finder(), ids.iter());
    let mut names = InlineNames::default();
    while let Some(item) = items.next()? {
        id_finder.update(&items);
        let (scope, name) = match item.parse() {
            Ok(IdData::Function(function)) => {
                match function.scope.map(|scope| id_finder.find(scope)?.parse()) {
                    Some(Ok(IdData::String(namespace))) => (Some(namespace.name), function.name),
                    _ => (None, function.name),
                }
            }
            Ok(IdData::MemberFunction(function)) => {
                let class = type_finder.find(function.parent).and_then(|class| class.parse());
                (class.ok().and_then(|class| class.name()), function.name)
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
