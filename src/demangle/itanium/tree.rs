//! The parts of a parsed name, held in one arena.

use std::num::NonZeroU32;
use std::ops::{Index, Range};

use super::operators::Operator;

/// A node of a [`NameTree`]. A node's children were added before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NodeId(NonZeroU32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A run of nodes in a [`NameTree`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NodeList {
    start: u32,
    length: u32,
}

impl NodeList {
    pub fn is_empty(self) -> bool {
        self.length == 0
    }
}

/// A run of bytes in the mangled name.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lexeme {
    pub start: u32,
    pub end: u32,
}

impl Lexeme {
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// The qualifiers of a type or of a member function, as a set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Qualifiers(pub u8);

impl Qualifiers {
    pub const CONST: u8 = 1;
    pub const VOLATILE: u8 = 2;
    pub const RESTRICT: u8 = 4;
    pub const LVALUE: u8 = 8;
    pub const RVALUE: u8 = 16;
    pub const TRANSACTION_SAFE: u8 = 32;
    /// The first parameter is the object: `this Self &`.
    pub const EXPLICIT_OBJECT: u8 = 64;

    pub fn has(self, qualifier: u8) -> bool {
        self.0 & qualifier != 0
    }
}

/// What a declared template parameter stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ParameterKind {
    Type,
    Value,
    Template,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum NameNode {
    // Names.
    Identifier(Lexeme),
    /// A name that the mangling implies, such as `std`.
    FixedName(&'static str),
    /// A keyword, or other text that is not a name.
    Word(&'static str),
    /// `Ss` and its kind, by the second letter. A constructor's class is spelled in full.
    Abbreviation {
        letter: u8,
        is_full: bool,
    },
    Nested {
        scope: NodeId,
        name: NodeId,
    },
    /// The commonest [`NameNode::Nested`], in one node instead of two.
    NestedIdentifier {
        scope: NodeId,
        name: Lexeme,
    },
    /// `std::` and an identifier, in one node instead of three.
    Standard(Lexeme),
    /// `default_argument` counts from 1, and is 0 for an entity in the function's body.
    Local {
        function: NodeId,
        entity: NodeId,
        default_argument: u32,
    },
    Template {
        name: NodeId,
        arguments: NodeList,
        constraint: Option<NodeId>,
    },
    Tagged {
        name: NodeId,
        tag: Lexeme,
    },
    Module {
        parent: Option<NodeId>,
        name: Lexeme,
        is_partition: bool,
    },
    Attached {
        name: NodeId,
        module: NodeId,
    },
    Friend(NodeId),
    /// A constructor or destructor, which is called after `class`.
    Structor {
        class: Option<NodeId>,
        is_destructor: bool,
    },
    OperatorName(&'static Operator),
    /// `operator T`.
    Conversion(NodeId),
    /// `number` is 0 for the first in its scope.
    Unnamed {
        number: u32,
    },
    Closure {
        head: Option<NodeId>,
        parameters: NodeList,
        constraint: Option<NodeId>,
        number: u32,
    },
    StructuredBinding(NodeList),
    /// A function: its name and its [`NameNode::Function`].
    Encoding {
        name: NodeId,
        function: NodeId,
        enable_if: NodeList,
        constraint: Option<NodeId>,
    },
    ConstructionVtable {
        complete: NodeId,
        base: NodeId,
    },
    Temporary {
        name: NodeId,
        number: u32,
    },

    // Text around another node.
    Prefixed(&'static str, NodeId),
    Suffixed(NodeId, &'static str),
    /// `word(node)`.
    Applied(&'static str, NodeId),

    // Types.
    /// A type with a code of one letter.
    Builtin(u8, &'static str),
    NullPointerType,
    /// `_Float32`, or `_Float32x`.
    SizedFloat(Lexeme),
    Qualified(NodeId, Qualifiers),
    VendorQualified {
        inner: NodeId,
        qualifier: NodeId,
    },
    Pointer(NodeId),
    Reference {
        inner: NodeId,
        is_rvalue: bool,
    },
    MemberPointer {
        class: NodeId,
        member: NodeId,
    },
    Array {
        element: NodeId,
        size: Option<NodeId>,
    },
    Vector {
        element: NodeId,
        size: Option<NodeId>,
    },
    Function {
        result: Option<NodeId>,
        parameters: NodeList,
        qualifiers: Qualifiers,
        exceptions: Option<NodeId>,
    },
    Decltype(NodeId),

    // Templates.
    /// `bound` is what the parameter meant where it first occurs. A substitution may repeat it where
    /// it means something else.
    Parameter {
        level: u32,
        index: u32,
        bound: Option<NodeId>,
    },
    /// What a generic lambda's parameter is bound to.
    Auto,
    Pack(NodeList),
    /// An argument that came with its parameter's declaration. LLVM does not expand such a pack.
    Declared(NodeId),
    Expansion(NodeId),
    /// `pack...[index]`, a type or a value.
    PackMember {
        pack: NodeId,
        index: NodeId,
    },
    /// A lambda's `<typename T> requires C<T>`.
    TemplateHead {
        declarations: NodeList,
        constraint: Option<NodeId>,
    },
    /// `detail` is a type's concept, a value's type, or a template's [`NameNode::TemplateHead`].
    Declaration {
        name: NodeId,
        detail: Option<NodeId>,
        is_pack: bool,
    },
    /// The invented name of a declared parameter. `number` counts those of its kind.
    Invented {
        kind: ParameterKind,
        number: u32,
    },

    // Expressions.
    Literal {
        of_type: NodeId,
        value: Lexeme,
    },
    LambdaLiteral(NodeId),
    /// `number` is 0 for the first.
    FunctionParameter {
        number: u32,
    },
    Prefix(&'static Operator, NodeId),
    Postfix(&'static Operator, NodeId),
    Binary(&'static Operator, NodeId, NodeId),
    Conditional(NodeId, NodeId, NodeId),
    Call {
        callee: NodeId,
        arguments: NodeList,
        is_parenthesized: bool,
    },
    /// A compiler's own type trait or operator, with its arguments.
    Intrinsic {
        name: NodeId,
        arguments: NodeList,
    },
    NamedCast(&'static Operator, NodeId, NodeId),
    /// `operand` is a [`NameNode::Parenthesized`] if there is not exactly one.
    Cast {
        to: NodeId,
        operand: NodeId,
    },
    Parenthesized(NodeList),
    New {
        placement: NodeList,
        of_type: NodeId,
        initializer: Option<NodeId>,
        is_array: bool,
    },
    /// `::` before a name, `new` or `delete`.
    Global(NodeId),
    Braced {
        of_type: Option<NodeId>,
        elements: NodeList,
    },
    /// `.first = value`, `[first] = value` or `[first ... last] = value`.
    Designated {
        first: NodeId,
        last: Option<NodeId>,
        value: NodeId,
        is_field: bool,
    },
    Fold {
        operator: &'static Operator,
        pack: NodeId,
        initial: Option<NodeId>,
        is_left: bool,
    },
    /// `sizeof...` of a parameter, or of a [`NameNode::Pack`] that has been put in its place.
    PackSize(NodeId),
    Subobject {
        of_type: NodeId,
        object: NodeId,
        offset: Lexeme,
    },
    Requires {
        parameters: NodeList,
        requirements: NodeList,
    },
    Requirement {
        expression: NodeId,
        is_noexcept: bool,
        concept: Option<NodeId>,
    },
}

#[derive(Default)]
pub(super) struct NameTree {
    nodes: Vec<NameNode>,
    lists: Vec<NodeId>,
}

impl NameTree {
    pub fn clear(&mut self) {
        self.nodes.clear();
        self.lists.clear();
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    #[inline(always)]
    pub fn add(&mut self, node: NameNode) -> NodeId {
        let id = NodeId(NonZeroU32::MIN.saturating_add(self.nodes.len() as u32));
        self.nodes.push(node);
        id
    }

    #[inline]
    pub fn add_list(&mut self, members: &[NodeId]) -> NodeList {
        let list = NodeList { start: self.lists.len() as u32, length: members.len() as u32 };
        self.lists.extend(members.iter().copied());
        list
    }
}

impl Index<NodeId> for NameTree {
    type Output = NameNode;

    #[inline]
    fn index(&self, id: NodeId) -> &NameNode {
        &self.nodes[id.index()]
    }
}

impl Index<NodeList> for NameTree {
    type Output = [NodeId];

    #[inline]
    fn index(&self, list: NodeList) -> &[NodeId] {
        &self.lists[list.start as usize..][..list.length as usize]
    }
}
