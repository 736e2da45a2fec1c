//! The parts of a parsed name.

use std::borrow::Cow;

/// An index into the list of parts.
pub(super) type PartId = usize;

pub(super) const CONST: u8 = 1;
pub(super) const VOLATILE: u8 = 2;
pub(super) const RESTRICT: u8 = 4;
pub(super) const UNALIGNED: u8 = 8;
/// C++/CX's `^`, which is mangled as a qualifier of `*`.
pub(super) const HANDLE: u8 = 16;

#[derive(Clone)]
pub(super) enum NamePart<'a> {
    Text(Cow<'a, str>),
    /// Parts with `separator` between them.
    Joined(Vec<PartId>, &'static str),
    Template {
        name: PartId,
        arguments: Vec<PartId>,
    },
    /// A template that a digit refers back to. LLVM spells the types in it in full.
    Repeated(PartId),
    /// A second mention of an anonymous namespace, for which LLVM prints its key.
    RepeatedAnonymous(&'a str),
    /// The numbered block of a function that a local name is in.
    Block {
        function: PartId,
        number: u64,
    },
    /// A type that is written like a name, with its qualifiers.
    Plain(PartId, u8),
    /// `symbol` is `*`, `&`, `&&` or `^`.
    Pointer {
        target: PartId,
        class: Option<PartId>,
        symbol: &'static str,
        qualifiers: u8,
    },
    Array {
        element: PartId,
        sizes: Vec<u64>,
        qualifiers: u8,
    },
    Function(FunctionType),
    /// A function or variable. `access` is such as `public: static `.
    Declaration {
        name: PartId,
        of_type: PartId,
        access: String,
        is_thunk: bool,
    },
}

#[derive(Clone, Default)]
pub(super) struct FunctionType {
    pub convention: &'static str,
    pub result: Option<PartId>,
    /// `None` for a C function, whose name does not give them.
    pub parameters: Option<Vec<PartId>>,
    pub qualifiers: u8,
    pub is_noexcept: bool,
    /// ` &`, ` &&` or nothing.
    pub reference: &'static str,
}
