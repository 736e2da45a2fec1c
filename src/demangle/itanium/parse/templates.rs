//! Template arguments, template parameters and their declarations, lambdas, and constraints.

use std::mem;

use super::ItaniumParser;
use crate::demangle::itanium::tree::{NameNode, NodeId, NodeList, ParameterKind};

/// One template parameter list, as a run of bindings.
#[derive(Clone, Copy)]
pub(super) struct ParameterLevel {
    start: usize,
    length: usize,
}

impl ItaniumParser<'_> {
    /// Reads something that cannot refer to the template parameters around it.
    #[inline]
    pub(super) fn with_own_parameters(
        &mut self,
        read: impl FnOnce(&mut Self) -> Option<NodeId>,
    ) -> Option<NodeId> {
        let (levels, bindings) = (self.buffers.levels.len(), self.buffers.bindings.len());
        let first_level = mem::replace(&mut self.first_level, levels);
        let in_conversion = mem::take(&mut self.in_conversion);
        let node = read(self);
        self.buffers.levels.truncate(levels);
        self.buffers.bindings.truncate(bindings);
        (self.first_level, self.in_conversion) = (first_level, in_conversion);
        node
    }

    fn open_level(&mut self) {
        self.buffers.levels.push(ParameterLevel { start: self.buffers.bindings.len(), length: 0 });
    }

    fn close_level(&mut self) {
        if let Some(level) = self.buffers.levels.pop() {
            self.buffers.bindings.truncate(level.start);
        }
    }

    /// Gives the next parameter of the innermost level its meaning.
    fn bind(&mut self, node: NodeId) {
        if let Some(level) = self.buffers.levels.last_mut() {
            level.length += 1;
            self.buffers.bindings.push(node);
        }
    }

    #[inline]
    pub(super) fn template_parameter(&mut self) -> Option<NodeId> {
        let start = self.position;
        self.expect(b'T')?;
        let level = if self.eat(b'L') { self.ordinal(10)? } else { 0 };
        let index = self.ordinal(10)?;
        let bound = if self.in_constraint {
            // A constraint counts the levels of all enclosing templates, which the name does not
            // all give. So the parameter keeps its mangled name, `T0` or `TL0_1`.
            let mut name = self.lexeme_from(start);
            name.end -= 1;
            Some(self.add(NameNode::Identifier(name)))
        } else if self.in_conversion {
            None
        } else {
            let list = self.buffers.levels.get(self.first_level + level as usize);
            match list.filter(|list| (index as usize) < list.length) {
                Some(list) => Some(self.buffers.bindings[list.start + index as usize]),
                None => (self.lambda_level == Some(level)).then(|| self.add(NameNode::Auto)),
            }
        };
        Some(self.add(NameNode::Parameter { level, index, bound }))
    }

    /// `name`, with the template arguments that may follow it.
    pub(super) fn with_any_arguments(&mut self, name: NodeId) -> Option<NodeId> {
        if self.peek() == b'I' { self.template_arguments(name, false) } else { Some(name) }
    }

    /// Those in the encoding's own name are what its template parameters refer to.
    pub(super) fn template_arguments(&mut self, name: NodeId, is_own: bool) -> Option<NodeId> {
        self.expect(b'I')?;
        let last_identifier = self.last_identifier;
        if is_own {
            self.buffers.levels.truncate(self.first_level);
            self.open_level();
        }
        let arguments = self.list_until(
            |parser| matches!(parser.peek(), b'E' | b'Q'),
            |parser| {
                let is_declared = is_own && parser.declaration_follows();
                let argument = parser.template_argument()?;
                if is_declared {
                    let declared = parser.add(NameNode::Declared(argument));
                    parser.bind(declared);
                } else if is_own {
                    parser.bind(argument);
                }
                Some(argument)
            },
        )?;
        let constraint = self.requires_clause()?;
        self.expect(b'E')?;
        self.last_identifier = last_identifier;
        Some(self.add(NameNode::Template { name, arguments, constraint }))
    }

    #[inline(always)]
    pub(super) fn template_argument(&mut self) -> Option<NodeId> {
        match self.peek() {
            b'X' | b'L' | b'J' | b'I' => self.deeper(Self::value_or_pack),
            b'T' if self.declaration_follows() => self.deeper(Self::declared_argument),
            _ => self.type_(),
        }
    }

    #[inline(never)]
    fn value_or_pack(&mut self) -> Option<NodeId> {
        match self.peek() {
            b'X' => {
                let expression = self.skip(1).expression()?;
                self.expect(b'E').map(|()| expression)
            }
            b'L' => self.literal(),
            // gcc began a pack with `I` before version 4.7.
            _ => Some(NameNode::Pack(self.skip(1).list(Self::template_argument)?).add_to(self)),
        }
    }

    /// The declaration tells overloads apart. No tool prints it.
    #[inline(never)]
    fn declared_argument(&mut self) -> Option<NodeId> {
        self.declaration(false)?;
        self.template_argument()
    }

    #[inline]
    fn declaration_follows(&self) -> bool {
        matches!(self.peek_pair(), [b'T', b'y' | b'k' | b'n' | b't' | b'p'])
    }

    /// `is_bound` says that later template parameters can refer to the one declared.
    fn declaration(&mut self, is_bound: bool) -> Option<NodeId> {
        let is_pack = self.eat_all(b"Tp");
        let invent = |parser: &mut Self, kind: ParameterKind| {
            let number = parser.invented[kind as usize];
            parser.invented[kind as usize] += 1;
            let name = parser.add(NameNode::Invented { kind, number });
            if is_bound {
                parser.bind(name);
            }
            name
        };
        let (name, detail) = match &self.peek_pair() {
            b"Ty" => (invent(self.skip(2), ParameterKind::Type), None),
            b"Tk" => {
                let concept = self.skip(2).constraint(|parser| parser.name(false))?;
                (invent(self, ParameterKind::Type), Some(concept))
            }
            b"Tn" => (invent(self.skip(2), ParameterKind::Value), Some(self.type_()?)),
            b"Tt" => {
                let name = invent(self.skip(2), ParameterKind::Template);
                self.open_level();
                let head = self.deeper(Self::template_head)?;
                self.close_level();
                self.expect(b'E')?;
                (name, Some(head))
            }
            _ => return None,
        };
        Some(self.add(NameNode::Declaration { name, detail, is_pack }))
    }

    fn template_head(&mut self) -> Option<NodeId> {
        let declarations = self.list_until(
            |parser| !parser.declaration_follows(),
            |parser| parser.declaration(true),
        )?;
        let constraint = self.requires_clause()?;
        Some(self.add(NameNode::TemplateHead { declarations, constraint }))
    }

    /// A lambda's class.
    pub(super) fn closure(&mut self, is_own: bool) -> Option<NodeId> {
        if is_own {
            self.buffers.levels.truncate(self.first_level);
        }
        let level = (self.buffers.levels.len() - self.first_level) as u32;
        let outer_level = self.lambda_level.replace(level);
        self.skip(2).open_level();
        let head =
            if self.declaration_follows() { Some(self.deeper(Self::template_head)?) } else { None };
        let parameters = self.parameters(|parser| matches!(parser.peek(), b'E' | b'Q'))?;
        let constraint = self.requires_clause()?;
        self.close_level();
        self.lambda_level = outer_level;
        self.expect(b'E')?;
        let number = self.ordinal(10)?;
        Some(self.add(NameNode::Closure { head, parameters, constraint, number }))
    }

    #[inline]
    pub(super) fn requires_clause(&mut self) -> Option<Option<NodeId>> {
        self.optional(b'Q', |parser| parser.constraint(Self::expression))
    }

    fn constraint(&mut self, read: impl FnOnce(&mut Self) -> Option<NodeId>) -> Option<NodeId> {
        let outer = mem::replace(&mut self.in_constraint, true);
        let constraint = self.deeper(read);
        self.in_constraint = outer;
        constraint
    }

    pub(super) fn requires_expression(&mut self) -> Option<NameNode> {
        let has_parameters = self.peek_at(1) == b'Q';
        self.skip(2);
        let parameters = match has_parameters {
            true => self.list_until(|parser| parser.eat(b'_'), Self::type_)?,
            false => NodeList::default(),
        };
        Some(NameNode::Requires { parameters, requirements: self.list(Self::requirement)? })
    }

    fn requirement(&mut self) -> Option<NodeId> {
        let node = match self.peek() {
            b'X' => NameNode::Requirement {
                expression: self.skip(1).expression()?,
                is_noexcept: self.eat(b'N'),
                concept: self.optional(b'R', |parser| parser.name(false))?,
            },
            b'T' => NameNode::Prefixed("typename ", self.skip(1).type_()?),
            b'Q' => NameNode::Prefixed("requires ", self.skip(1).expression()?),
            _ => return None,
        };
        Some(self.add(node))
    }
}
