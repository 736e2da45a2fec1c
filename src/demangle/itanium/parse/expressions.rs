//! Expressions, which occur in template arguments, `decltype`, array sizes and constraints.

use std::mem;

use super::{ItaniumParser, Mangler};
use crate::demangle::itanium::operators::{Operands, Operator, Precedence, find_operator};
use crate::demangle::itanium::tree::{NameNode, NodeId};

impl ItaniumParser<'_> {
    pub(super) fn expression(&mut self) -> Option<NodeId> {
        self.deeper(|parser| {
            let node = match parser.peek_pair() {
                [b'L', _] => return parser.literal(),
                [b'T', _] => return parser.template_parameter(),
                [b'0'..=b'9', _] | [b'o' | b'd', b'n'] => return parser.unresolved_name(None),
                [b's', b'r'] => return parser.skip(2).scoped_name(),
                code => match find_operator(code) {
                    Some(operator) => parser.skip(2).operation(operator)?,
                    None => parser.other_expression()?,
                },
            };
            Some(parser.add(node))
        })
    }

    fn operation(&mut self, operator: &'static Operator) -> Option<NameNode> {
        Some(match operator.operands {
            Operands::Step if !self.eat(b'_') => NameNode::Postfix(operator, self.expression()?),
            Operands::Step | Operands::Prefix | Operands::Keyword | Operands::OfExpression => {
                NameNode::Prefix(operator, self.expression()?)
            }
            Operands::OfType => NameNode::Prefix(operator, self.type_()?),
            Operands::Member if operator.precedence == Precedence::Postfix => {
                NameNode::Binary(operator, self.expression()?, self.member_name()?)
            }
            Operands::Binary | Operands::Member | Operands::Subscript => {
                NameNode::Binary(operator, self.expression()?, self.expression()?)
            }
            Operands::Conditional => {
                NameNode::Conditional(self.expression()?, self.expression()?, self.expression()?)
            }
            Operands::NamedCast => NameNode::NamedCast(operator, self.type_()?, self.expression()?),
            Operands::Call => self.call(false)?,
            Operands::New => self.new_expression(operator.symbol.ends_with(']'))?,
        })
    }

    /// What follows `.` or `->`. Before version 7, gcc wrote an operator's name there without `on`.
    fn member_name(&mut self) -> Option<NodeId> {
        let is_operator = find_operator(self.peek_pair()).is_some();
        self.depends_on_mangler |= is_operator;
        match self.mangler {
            Mangler::Gcc | Mangler::AsGnuAssumes if is_operator => self.unresolved_name(None),
            _ => self.expression(),
        }
    }

    fn other_expression(&mut self) -> Option<NameNode> {
        Some(match self.peek_pair() {
            [b'f', b'p'] => self.skip(2).function_parameter()?,
            // A parameter of an enclosing function type. `fL` and an operator is a fold.
            [b'f', b'L'] if self.peek_at(2).is_ascii_digit() => {
                self.skip(2).digits(10)?;
                self.expect(b'p')?;
                self.function_parameter()?
            }
            [b'f', side @ (b'l' | b'r' | b'L' | b'R')] => self.skip(2).fold(side)?,
            [b'g', b's'] => NameNode::Global(self.skip(2).expression()?),
            [b'c', b'p'] => self.skip(2).call(true)?,
            [b'c', b'v'] => self.skip(2).cast()?,
            [b't', b'l'] => {
                let of_type = Some(self.skip(2).type_()?);
                NameNode::Braced { of_type, elements: self.list(Self::expression)? }
            }
            [b'i', b'l'] => {
                NameNode::Braced { of_type: None, elements: self.skip(2).list(Self::expression)? }
            }
            [b'd', kind @ (b'i' | b'x' | b'X')] => self.skip(2).designator(kind)?,
            [b's', b'p'] => NameNode::Expansion(self.skip(2).expression()?),
            [b's', b'Z'] => NameNode::PackSize(self.skip(2).expression()?),
            [b's', b'y'] => {
                NameNode::PackMember { pack: self.skip(2).expression()?, index: self.expression()? }
            }
            [b's', b'P'] => {
                let pack = NameNode::Pack(self.skip(2).list(Self::template_argument)?);
                NameNode::PackSize(self.add(pack))
            }
            [b's', b'o'] => self.skip(2).subobject()?,
            [b'm', b'c'] => {
                let (to, operand) = (self.skip(2).type_()?, self.expression()?);
                self.offset();
                self.expect(b'E')?;
                NameNode::Cast { to, operand }
            }
            [b't', b'r'] => {
                self.skip(2);
                NameNode::Word("throw")
            }
            [b'r', b'q' | b'Q'] => self.requires_expression()?,
            [b'u', _] => self.skip(1).vendor_expression()?,
            _ => return None,
        })
    }

    fn function_parameter(&mut self) -> Option<NameNode> {
        if self.eat(b'T') {
            return Some(NameNode::FixedName("this"));
        }
        self.qualifiers();
        Some(NameNode::FunctionParameter { number: self.ordinal(10)? })
    }

    fn call(&mut self, is_parenthesized: bool) -> Option<NameNode> {
        let callee = self.expression()?;
        Some(NameNode::Call { callee, arguments: self.list(Self::expression)?, is_parenthesized })
    }

    fn cast(&mut self) -> Option<NameNode> {
        let outer = mem::take(&mut self.in_conversion);
        let to = self.type_()?;
        self.in_conversion = outer;
        let operand = if self.eat(b'_') { self.parenthesized()? } else { self.expression()? };
        Some(NameNode::Cast { to, operand })
    }

    fn parenthesized(&mut self) -> Option<NodeId> {
        Some(NameNode::Parenthesized(self.list(Self::expression)?).add_to(self))
    }

    fn new_expression(&mut self, is_array: bool) -> Option<NameNode> {
        let placement = self.list_until(|parser| parser.eat(b'_'), Self::expression)?;
        let of_type = self.type_()?;
        let initializer = match &self.peek_pair() {
            b"pi" => Some(self.skip(2).parenthesized()?),
            b"il" => Some(self.expression()?),
            _ => self.expect(b'E').map(|()| None)?,
        };
        Some(NameNode::New { placement, of_type, initializer, is_array })
    }

    fn fold(&mut self, side: u8) -> Option<NameNode> {
        let operator = find_operator(self.peek_pair())?;
        let first = self.skip(2).expression()?;
        let (pack, initial) = match side {
            b'L' => (self.expression()?, Some(first)),
            b'R' => (first, Some(self.expression()?)),
            _ => (first, None),
        };
        Some(NameNode::Fold { operator, pack, initial, is_left: matches!(side, b'l' | b'L') })
    }

    fn designator(&mut self, kind: u8) -> Option<NameNode> {
        let is_field = kind == b'i';
        let first = if is_field { self.source_name()? } else { self.expression()? };
        let last = if kind == b'X' { Some(self.expression()?) } else { None };
        Some(NameNode::Designated { first, last, value: self.expression()?, is_field })
    }

    fn subobject(&mut self) -> Option<NameNode> {
        let (of_type, object, offset) = (self.type_()?, self.expression()?, self.offset());
        // The members of unions on the way, and whether it points one past the end.
        while self.eat(b'_') {
            self.offset();
        }
        self.eat(b'p');
        self.expect(b'E').map(|()| NameNode::Subobject { of_type, object, offset })
    }

    fn vendor_expression(&mut self) -> Option<NameNode> {
        let is_uuid = self.input[self.position..].starts_with(b"8__uuidof");
        let name = self.source_name()?;
        // clang gave `__uuidof` a mangling of its own before version 12.
        let operand = match self.peek() {
            b't' if is_uuid => Some(self.skip(1).type_()?),
            b'z' if is_uuid => Some(self.skip(1).expression()?),
            _ => None,
        };
        let arguments = match operand {
            Some(operand) => self.tree.add_list(&[operand]),
            None => self.list(Self::template_argument)?,
        };
        Some(NameNode::Intrinsic { name, arguments })
    }

    /// An `<expr-primary>`.
    pub(super) fn literal(&mut self) -> Option<NodeId> {
        let node = match self.skip(1).peek_pair() {
            [b'_', b'Z'] => self.skip(2).encoding()?,
            [b'Z', _] => self.local_constant_or_function()?,
            [b'U', b'l'] => NameNode::LambdaLiteral(self.closure(false)?).add_to(self),
            _ => self.type_().map(|of_type| self.value(of_type))?,
        };
        self.expect(b'E').map(|()| node)
    }

    fn value(&mut self, of_type: NodeId) -> NodeId {
        let value = self.take_while(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'_'));
        self.add(NameNode::Literal { of_type, value })
    }

    /// `LZ` begins a value of a local enumeration. Before version 5, gcc also wrote it for `L_Z`.
    fn local_constant_or_function(&mut self) -> Option<NodeId> {
        let function = self.skip(1).encoding()?;
        if !self.is_local_enumeration() {
            return Some(function);
        }
        let of_type = self.local_entity(function, false)?;
        self.remember(of_type);
        Some(self.value(of_type))
    }

    /// Whether `E`, an identifier and a number are next.
    fn is_local_enumeration(&self) -> bool {
        let rest = self.input.get(self.position + 1..).unwrap_or_default();
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let length = str::from_utf8(&rest[..digits]).ok().and_then(|n| n.parse::<u16>().ok());
        let value = length.and_then(|length| rest.get(digits + usize::from(length)..));
        matches!(rest, [b'U', b't', ..])
            || matches!(value, Some([b'0'..=b'9' | b'_', ..] | [b'n', b'0'..=b'9', ..]))
    }

    /// What follows `sr`: a scope, and a name in it.
    fn scoped_name(&mut self) -> Option<NodeId> {
        self.depends_on_mangler = true;
        let scope = match (self.peek(), self.mangler) {
            (b'0'..=b'9', Mangler::Clang | Mangler::AsGnuAssumes) => self.qualifier_levels(None)?,
            (_, Mangler::Gcc | Mangler::AsGnuAssumes) => self.type_()?,
            _ if !self.spelling.is_imitation() && self.scope_is_a_class() => self.type_()?,
            (b'N', Mangler::Clang) => {
                let first = self.skip(1).unresolved_type()?;
                self.qualifier_levels(Some(first))?
            }
            (_, Mangler::Clang) => self.unresolved_type()?,
        };
        self.unresolved_name(Some(scope))
    }

    /// Whether the scope starts with a substitution for a class or namespace. Only gcc writes that.
    /// LLVM reads it as clang's all the same, and then miscounts the substitutions.
    fn scope_is_a_class(&mut self) -> bool {
        let start = self.position;
        self.eat(b'N');
        let index = if self.eat(b'S') { self.ordinal(36) } else { None };
        self.position = start;
        let first = index.and_then(|index| self.buffers.substitutions.get(index as usize));
        first.is_some_and(|&first| {
            !matches!(self.tree[first], NameNode::Parameter { .. } | NameNode::Decltype(_))
        })
    }

    fn qualifier_levels(&mut self, mut scope: Option<NodeId>) -> Option<NodeId> {
        while !self.eat(b'E') {
            let name = self.source_name()?;
            let name = self.within(scope, name);
            scope = Some(self.with_any_arguments(name)?);
        }
        scope
    }

    fn unresolved_type(&mut self) -> Option<NodeId> {
        let name = match self.peek_pair() {
            [b'T', _] => self.template_parameter().map(|name| self.remember(name))?,
            [b'D', b't' | b'T'] => self.decltype().map(|name| self.remember(name))?,
            _ => self.substitution()?,
        };
        self.with_any_arguments(name)
    }

    /// A `<base-unresolved-name>`, joined to its `scope`.
    fn unresolved_name(&mut self, scope: Option<NodeId>) -> Option<NodeId> {
        let name = if self.peek().is_ascii_digit() {
            self.unqualified_name(scope, None, false)?
        } else if self.eat_all(b"dn") {
            let class = match self.peek() {
                b'0'..=b'9' => self.unresolved_name(None)?,
                _ => self.unresolved_type()?,
            };
            let name = self.add(NameNode::Prefixed("~", class));
            return Some(self.within(scope, name));
        } else {
            self.eat_all(b"on");
            let name = self.operator_name(false)?;
            self.within(scope, name)
        };
        self.with_any_arguments(name)
    }
}
