//! Functions, variables and special names, and the names in them.

use std::mem;

use super::{ItaniumParser, Mangler};
use crate::demangle::Spelling;
use crate::demangle::itanium::operators::find_operator;
use crate::demangle::itanium::tree::{Lexeme, NameNode, NodeId, NodeList, Qualifiers};

/// What the name of the function being read says about the rest of its encoding.
#[derive(Clone, Copy, Default)]
pub(super) struct OwnName {
    /// Only a template has its return type in its name...
    ends_with_arguments: bool,
    /// ...unless it is a constructor, a destructor or a conversion.
    has_no_result: bool,
    qualifiers: Qualifiers,
}

impl ItaniumParser<'_> {
    pub(super) fn encoding(&mut self) -> Option<NodeId> {
        self.deeper(|parser| {
            let outer = mem::take(&mut parser.own_name);
            let encoding = parser.with_own_parameters(|parser| match parser.peek() {
                b'T' | b'G' => parser.special_name(),
                _ => parser.function_or_variable(),
            });
            parser.own_name = outer;
            encoding
        })
    }

    fn function_or_variable(&mut self) -> Option<NodeId> {
        let name = self.name(true)?;
        if matches!(self.peek(), 0 | b'E' | b'.' | b'_') {
            return Some(name);
        }
        let OwnName { ends_with_arguments, has_no_result, qualifiers } = self.own_name;
        let mut enable_if = NodeList::default();
        if self.eat_all(b"Ua9enable_ifI") {
            enable_if = self.list(Self::template_argument)?;
        }
        let result = if ends_with_arguments && !has_no_result { Some(self.type_()?) } else { None };
        let parameters =
            self.parameters(|parser| matches!(parser.peek(), 0 | b'E' | b'.' | b'_' | b'Q'))?;
        let constraint = self.requires_clause()?;
        let function =
            self.add(NameNode::Function { result, parameters, qualifiers, exceptions: None });
        Some(self.add(NameNode::Encoding { name, function, enable_if, constraint }))
    }

    fn special_name(&mut self) -> Option<NodeId> {
        let code = self.peek_pair();
        (code[1] != 0).then(|| self.skip(2))?;
        let is_gnu = self.is_gnu();
        let (words, subject) = match &code {
            b"TV" => ("vtable for ", self.type_()?),
            b"TT" => ("VTT for ", self.type_()?),
            b"TI" => ("typeinfo for ", self.type_()?),
            b"TS" => ("typeinfo name for ", self.type_()?),
            b"TF" => ("typeinfo fn for ", self.type_()?),
            b"TA" => ("template parameter object for ", self.template_argument()?),
            b"TH" if is_gnu => ("TLS init function for ", self.name(false)?),
            b"TW" if is_gnu => ("TLS wrapper function for ", self.name(false)?),
            b"TH" => ("thread-local initialization routine for ", self.name(false)?),
            b"TW" => ("thread-local wrapper routine for ", self.name(false)?),
            b"Th" => ("non-virtual thunk to ", self.offsets(1)?.encoding()?),
            b"Tv" => ("virtual thunk to ", self.offsets(2)?.encoding()?),
            b"Tc" => ("covariant return thunk to ", self.call_offset()?.call_offset()?.encoding()?),
            b"GV" => ("guard variable for ", self.name(false)?),
            b"GA" => ("hidden alias for ", self.encoding()?),
            b"GT" if self.eat(b't') => ("transaction clone for ", self.encoding()?),
            b"GT" if self.eat(b'n') => ("non-transaction clone for ", self.encoding()?),
            b"GI" => ("initializer for module ", self.module_name(None)??),
            b"TC" => {
                let complete = self.type_()?;
                let base = self.offsets(1)?.type_()?;
                return Some(self.add(NameNode::ConstructionVtable { complete, base }));
            }
            b"GR" => {
                let name = self.name(false)?;
                // gcc gave no number before version 5.
                let number = if matches!(self.peek(), 0 | b'.') { 0 } else { self.ordinal(36)? };
                return Some(self.add(NameNode::Temporary { name, number }));
            }
            _ => return None,
        };
        Some(self.add(NameNode::Prefixed(words, subject)))
    }

    fn call_offset(&mut self) -> Option<&mut Self> {
        match self.peek() {
            b'h' => self.skip(1).offsets(1),
            b'v' => self.skip(1).offsets(2),
            _ => None,
        }
    }

    fn offsets(&mut self, count: usize) -> Option<&mut Self> {
        for _ in 0..count {
            self.offset();
            self.expect(b'_')?;
        }
        Some(self)
    }

    /// `is_own` says that this is the name of the encoding, and not of a type in it.
    pub(super) fn name(&mut self, is_own: bool) -> Option<NodeId> {
        let name = match self.peek_pair() {
            [b'N', _] => return self.skip(1).nested_name(is_own),
            [b'Z', _] => return self.skip(1).deeper(|parser| parser.local_name(is_own)),
            [b'S', b't'] if self.peek_at(2).is_ascii_digit() => {
                self.own_name.has_no_result &= !is_own;
                self.skip(2).standard_name()?
            }
            [b'S', b't'] => {
                let std = self.skip(2).add(NameNode::FixedName("std"));
                let module = if self.peek() == b'S' { Some(self.substitution()?) } else { None };
                self.unqualified_name(Some(std), module, is_own)?
            }
            [b'S', _] => {
                let known = self.substitution()?;
                if !self.is_module(known) {
                    return self.own_arguments(known, is_own);
                }
                self.unqualified_name(None, Some(known), is_own)?
            }
            _ => self.unqualified_name(None, None, is_own)?,
        };
        self.unscoped_template(name, is_own)
    }

    /// `name` with its template arguments, if it has any.
    #[inline]
    pub(super) fn unscoped_template(&mut self, name: NodeId, is_own: bool) -> Option<NodeId> {
        if self.peek() != b'I' {
            return Some(name);
        }
        self.remember(name);
        self.own_arguments(name, is_own)
    }

    #[inline]
    fn own_arguments(&mut self, name: NodeId, is_own: bool) -> Option<NodeId> {
        let template = self.template_arguments(name, is_own)?;
        self.own_name.ends_with_arguments |= is_own;
        Some(template)
    }

    #[inline(never)]
    pub(super) fn nested_name(&mut self, is_own: bool) -> Option<NodeId> {
        let mut qualifiers = self.qualifiers();
        qualifiers.0 |= match self.peek() {
            b'R' => Qualifiers::LVALUE,
            b'O' => Qualifiers::RVALUE,
            b'H' => Qualifiers::EXPLICIT_OBJECT,
            _ => 0,
        };
        self.skip(usize::from(matches!(self.peek(), b'R' | b'O' | b'H')));
        if is_own {
            self.own_name.qualifiers = qualifiers;
        }
        let mut prefix = None;
        loop {
            self.own_name.ends_with_arguments &= !is_own;
            let longer = match (self.peek_pair(), prefix) {
                ([b'I', _], Some(name)) => self.own_arguments(name, is_own)?,
                ([b'T', _], None) => self.template_parameter()?,
                ([b'D', b't' | b'T'], None) => self.decltype()?,
                ([b'S', b't'], None) if self.peek_at(2).is_ascii_digit() => {
                    self.skip(2).standard_name()?
                }
                ([b'S', b't'], None) => {
                    prefix = Some(self.skip(2).add(NameNode::FixedName("std")));
                    continue;
                }
                ([b'S', _], _) => {
                    let known = self.substitution()?;
                    if prefix.is_none() && !self.is_module(known) {
                        prefix = Some(known);
                        self.eat(b'M');
                        continue;
                    }
                    self.unqualified_name(prefix, Some(known), is_own)?
                }
                _ => self.unqualified_name(prefix, None, is_own)?,
            };
            if self.eat(b'E') {
                return Some(longer);
            }
            prefix = Some(self.remember(longer));
            // The prefix is a variable or member, and a lambda in its initializer follows.
            self.eat(b'M');
        }
    }

    #[inline(never)]
    fn local_name(&mut self, is_own: bool) -> Option<NodeId> {
        let function = self.encoding()?;
        self.local_entity(function, is_own)
    }

    pub(super) fn local_entity(&mut self, function: NodeId, is_own: bool) -> Option<NodeId> {
        self.expect(b'E')?;
        let mut default_argument = 0;
        let entity = if self.peek() == b's' && !self.peek_at(1).is_ascii_lowercase() {
            self.skip(1).add(NameNode::FixedName("string literal"))
        } else {
            if self.peek() == b'd' && !self.peek_at(1).is_ascii_alphabetic() {
                default_argument = self.skip(1).ordinal(10)? + 1;
            }
            match is_own {
                true => self.name(true)?,
                false => self.with_own_parameters(|parser| parser.name(false))?,
            }
        };
        // GNU takes the return type of a template in a default argument for a parameter.
        self.own_name.has_no_result |= is_own && default_argument > 0 && self.is_gnu();
        self.discriminator();
        Some(self.add(NameNode::Local { function, entity, default_argument }))
    }

    /// Tells local entities of one name apart. It is never printed.
    fn discriminator(&mut self) {
        let rest = &self.input[self.position..];
        let digits = |from: usize| rest[from..].iter().take_while(|b| b.is_ascii_digit()).count();
        self.position += match rest {
            // gcc wrote `_12` before version 7. Only at the end can that be told from `_1` and a name.
            [b'_', b'0'..=b'9', ..] if 1 + digits(1) == rest.len() => rest.len(),
            [b'_', b'0'..=b'9', ..] => 2,
            [b'_', b'_', b'0'..=b'9', ..] if rest.get(2 + digits(2)) == Some(&b'_') => {
                3 + digits(2)
            }
            _ => 0,
        };
    }

    /// The next part of a name, joined to its `scope`. `module` is one that a substitution gave.
    #[inline(always)]
    pub(super) fn unqualified_name(
        &mut self,
        scope: Option<NodeId>,
        module: Option<NodeId>,
        is_own: bool,
    ) -> Option<NodeId> {
        self.own_name.has_no_result &= !is_own;
        if !self.peek().is_ascii_digit() || module.is_some() {
            return self.unusual_name(scope, module, is_own);
        }
        let name = self.identifier()?;
        let node = match scope {
            _ if !self.is_plain(name) => return self.decorated_name(scope, name),
            Some(scope) => NameNode::NestedIdentifier { scope, name },
            None => NameNode::Identifier(name),
        };
        Some(self.add_identifier(node))
    }

    #[inline(always)]
    fn standard_name(&mut self) -> Option<NodeId> {
        let name = self.identifier()?;
        if self.is_plain(name) {
            return Some(self.add_identifier(NameNode::Standard(name)));
        }
        let std = self.add(NameNode::FixedName("std"));
        self.decorated_name(Some(std), name)
    }

    /// Whether the identifier that has just been read is printed as it is, and has no ABI tags.
    #[inline(always)]
    fn is_plain(&self, name: Lexeme) -> bool {
        self.peek() != b'B' && !self.is_anonymous(name)
    }

    #[inline(always)]
    fn is_anonymous(&self, name: Lexeme) -> bool {
        matches!(
            self.input[name.range()].strip_prefix(b"_GLOBAL_"),
            Some([b'_' | b'.' | b'$', b'N', ..])
        )
    }

    #[inline(never)]
    fn decorated_name(&mut self, scope: Option<NodeId>, name: Lexeme) -> Option<NodeId> {
        let name = self.add_source_name(name);
        let name = self.abi_tags(name)?;
        Some(self.within(scope, name))
    }

    #[inline(always)]
    fn add_identifier(&mut self, node: NameNode) -> NodeId {
        let name = self.add(node);
        self.last_identifier = Some(name);
        name
    }

    #[inline(never)]
    fn unusual_name(
        &mut self,
        mut scope: Option<NodeId>,
        module: Option<NodeId>,
        is_own: bool,
    ) -> Option<NodeId> {
        if module.is_some_and(|module| !self.is_module(module)) {
            return None;
        }
        let module = self.module_name(module)?;
        let is_friend = self.eat(b'F');
        let is_internal = self.eat(b'L');
        let mut name = match self.peek_pair() {
            [b'0'..=b'9', _] => self.source_name()?,
            [b'U', b't'] => self.unnamed_type()?,
            [b'U', b'l'] => self.closure(is_own)?,
            [b'U', b'b'] => {
                self.skip(2).ordinal(10)?;
                self.add(NameNode::Word("'block-literal'"))
            }
            [b'D', b'C'] => {
                NameNode::StructuredBinding(self.skip(2).list(Self::source_name)?).add_to(self)
            }
            [b'C' | b'D', _] => {
                let class = self.spelled_in_full(scope?);
                scope = Some(class);
                self.own_name.has_no_result |= is_own;
                self.structor(class, is_own)?
            }
            _ => self.operator_name(is_own)?,
        };
        if is_internal {
            self.discriminator();
        }
        if let Some(module) = module {
            name = self.add(NameNode::Attached { name, module });
        }
        name = self.abi_tags(name)?;
        if is_friend {
            name = self.add(NameNode::Friend(name));
        }
        Some(self.within(scope, name))
    }

    #[inline]
    pub(super) fn within(&mut self, scope: Option<NodeId>, name: NodeId) -> NodeId {
        scope.map_or(name, |scope| self.add(NameNode::Nested { scope, name }))
    }

    pub(super) fn is_module(&self, node: NodeId) -> bool {
        matches!(self.tree[node], NameNode::Module { .. })
    }

    fn module_name(&mut self, mut parent: Option<NodeId>) -> Option<Option<NodeId>> {
        while self.eat(b'W') {
            let is_partition = self.eat(b'P');
            let name = self.identifier()?;
            let module = self.add(NameNode::Module { parent, name, is_partition });
            parent = Some(self.remember(module));
        }
        Some(parent)
    }

    #[inline(always)]
    pub(super) fn identifier(&mut self) -> Option<Lexeme> {
        let length = self.digits(10)? as usize;
        let start = self.position;
        (length > 0 && length <= self.input.len() - start)
            .then(|| self.skip(length).lexeme_from(start))
    }

    pub(super) fn source_name(&mut self) -> Option<NodeId> {
        self.identifier().map(|name| self.add_source_name(name))
    }

    fn add_source_name(&mut self, name: Lexeme) -> NodeId {
        self.add_identifier(match self.is_anonymous(name) {
            true => NameNode::FixedName("(anonymous namespace)"),
            false => NameNode::Identifier(name),
        })
    }

    #[inline]
    fn abi_tags(&mut self, mut name: NodeId) -> Option<NodeId> {
        while self.eat(b'B') {
            let tag = self.identifier()?;
            name = self.add(NameNode::Tagged { name, tag });
        }
        Some(name)
    }

    fn unnamed_type(&mut self) -> Option<NodeId> {
        let unnamed = NameNode::Unnamed { number: self.skip(2).ordinal(10)? }.add_to(self);
        // GNU counts it as a substitution of its own, though no compiler does.
        if self.mangler == Mangler::AsGnuAssumes {
            self.remember(unnamed);
        }
        Some(unnamed)
    }

    fn spelled_in_full(&mut self, class: NodeId) -> NodeId {
        match self.tree[class] {
            NameNode::Abbreviation { letter, .. } => {
                self.add(NameNode::Abbreviation { letter, is_full: true })
            }
            _ => class,
        }
    }

    fn structor(&mut self, class: NodeId, is_own: bool) -> Option<NodeId> {
        let is_destructor = self.peek() == b'D';
        let is_inheriting = self.skip(1).eat(b'I');
        matches!(self.peek(), b'0'..=b'5').then(|| self.skip(1))?;
        if is_inheriting {
            // The base class. To gcc it is a type, and so one more substitution.
            self.depends_on_mangler = true;
            let own_name = self.own_name;
            match self.mangler {
                Mangler::Clang => self.deeper(|parser| parser.name(is_own))?,
                Mangler::Gcc | Mangler::AsGnuAssumes => self.type_()?,
            };
            self.own_name = own_name;
        }
        // People are told which class a constructor is inherited from, as they are by GNU.
        let is_last = self.is_gnu() || is_inheriting && self.spelling == Spelling::Readable;
        let class = if is_last { self.last_identifier } else { Some(class) };
        Some(self.add(NameNode::Structor { class, is_destructor }))
    }

    pub(super) fn operator_name(&mut self, is_own: bool) -> Option<NodeId> {
        let node = match self.peek_pair() {
            [b'c', b'v'] => {
                let outer = mem::replace(&mut self.in_conversion, true);
                let to = self.skip(2).type_()?;
                self.in_conversion = outer;
                self.own_name.has_no_result |= is_own;
                NameNode::Conversion(to)
            }
            [b'l', b'i'] => NameNode::Prefixed("operator\"\" ", self.skip(2).source_name()?),
            [b'v', b'0'..=b'9'] => NameNode::Prefixed("operator ", self.skip(2).source_name()?),
            code => {
                let operator = find_operator(code)?;
                self.skip(2);
                NameNode::OperatorName(operator)
            }
        };
        Some(self.add(node))
    }

    /// Any but `St`, which is not a whole name.
    #[inline(always)]
    pub(super) fn substitution(&mut self) -> Option<NodeId> {
        self.expect(b'S')?;
        if self.peek().is_ascii_lowercase() {
            return self.abbreviation();
        }
        let index = self.ordinal(36)?;
        self.buffers.substitutions.get(index as usize).copied()
    }

    #[inline(never)]
    fn abbreviation(&mut self) -> Option<NodeId> {
        let letter @ (b'a' | b'b' | b's' | b'i' | b'o' | b'd') = self.peek() else { return None };
        let name = self.skip(1).add_identifier(NameNode::Abbreviation { letter, is_full: false });
        let tagged = self.abi_tags(name)?;
        Some(if tagged == name { name } else { self.remember(tagged) })
    }
}

impl NameNode {
    /// For a node whose fields the parser has just read.
    #[inline]
    pub(super) fn add_to(self, parser: &mut ItaniumParser<'_>) -> NodeId {
        parser.add(self)
    }
}
