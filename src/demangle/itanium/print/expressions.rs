//! Expressions. LLVM sets parentheses where precedence needs them, and GNU around every operand
//! that is not a plain name.

use super::{ItaniumPrinter, Printed};
use crate::demangle::Spelling;
use crate::demangle::itanium::Refusal;
use crate::demangle::itanium::operators::{Operands, Operator, Precedence};
use crate::demangle::itanium::tree::{NameNode, NodeId, NodeList, Qualifiers};

fn is_qualified_name(node: NameNode) -> bool {
    matches!(
        node,
        NameNode::Nested { .. } | NameNode::NestedIdentifier { .. } | NameNode::Standard(_)
    )
}

impl ItaniumPrinter<'_> {
    #[inline(never)]
    pub(super) fn expression(&mut self, id: NodeId) -> Printed {
        match self.tree[id] {
            NameNode::FunctionParameter { number } if self.is_gnu() => {
                self.text("{parm#").number(number + 1).end("}")
            }
            NameNode::FunctionParameter { number } => self.text("fp").ordinal(number).end(""),
            NameNode::Prefix(operator, operand) => self.prefix(operator, operand),
            NameNode::Postfix(operator, operand) => {
                self.operand(operand, Precedence::Postfix)?;
                self.end(operator.symbol)
            }
            NameNode::Binary(operator, left, right) => self.binary(operator, left, right),
            NameNode::Conditional(condition, then, otherwise) => {
                self.operand(condition, Precedence::Or)?;
                self.either(" ? ", "?").operand(then, Precedence::Comma)?;
                self.text(" : ").operand(otherwise, Precedence::Assignment)
            }
            NameNode::Call { callee, arguments, is_parenthesized } => {
                match self.tree[callee] {
                    _ if is_parenthesized => self.enclosed(callee)?,
                    NameNode::Encoding { name, function, .. } if self.is_gnu() => {
                        self.called_function(name, function)?;
                    }
                    _ => self.operand(callee, Precedence::Comma)?,
                }
                self.enclosed_list(arguments)
            }
            NameNode::Intrinsic { name, arguments } => {
                self.node(name)?;
                self.enclosed_list(arguments)
            }
            NameNode::Parenthesized(members) => self.enclosed_list(members),
            NameNode::Global(inner) => self.text("::").node(inner),
            _ => self.rare_expression(id),
        }
    }

    #[inline(never)]
    fn rare_expression(&mut self, id: NodeId) -> Printed {
        match self.tree[id] {
            NameNode::NamedCast(operator, to, operand) => {
                let brackets = self.brackets.replace(0);
                self.text(operator.symbol).text("<").node(to)?;
                self.brackets = brackets;
                self.text(">").enclosed(operand)
            }
            NameNode::Cast { to, operand } => {
                self.enclosed(to)?;
                match self.tree[operand] {
                    NameNode::Parenthesized(_) => self.node(operand),
                    _ if self.is_gnu() => self.operand(operand, Precedence::Cast),
                    _ => self.between(b"()", |this| this.operand(operand, Precedence::Assignment)),
                }
            }
            NameNode::New { placement, of_type, initializer, is_array } => {
                self.new_expression(placement, of_type, initializer, is_array)
            }
            NameNode::Braced { of_type, elements } => self.braced(of_type, elements),
            NameNode::Designated { first, last, value, is_field } => {
                self.designated(first, last, value, is_field)
            }
            NameNode::Fold { operator, pack, initial, is_left } => {
                self.between(b"()", |printer| printer.fold(operator, pack, initial, is_left))
            }
            NameNode::PackSize(pack) if self.is_gnu() => {
                let size = self.pack_size(pack)?;
                self.number(size).end("")
            }
            NameNode::PackSize(pack) => match self.tree[pack] {
                NameNode::Parameter { .. } => {
                    self.text("sizeof...").between(b"()", |printer| printer.expansion(pack))
                }
                _ => self.text("sizeof... ").enclosed(pack),
            },
            NameNode::PackMember { pack, index } => {
                self.between(b"()", |printer| printer.expansion(pack))?;
                self.between(b"[]", |printer| printer.node(index))
            }
            NameNode::Subobject { of_type, object, offset } => {
                self.node(object)?;
                self.text(".<").node(of_type)?;
                self.text(" at offset ").signed(offset).end(">")
            }
            NameNode::LambdaLiteral(closure) => {
                if let NameNode::Closure { head, parameters, constraint, .. } = self.tree[closure] {
                    self.text("[]").lambda_signature(head, parameters, constraint)?;
                }
                self.end("{...}")
            }
            NameNode::Requires { parameters, requirements } => {
                self.requires_expression(parameters, requirements)
            }
            NameNode::Requirement { expression, is_noexcept: false, concept: None } => {
                self.node(expression)
            }
            NameNode::Requirement { expression, is_noexcept, concept } => {
                self.between(b"{}", |printer| printer.node(expression))?;
                self.text(if is_noexcept { " noexcept" } else { "" });
                concept.map_or(Ok(()), |concept| self.text(" -> ").node(concept))
            }
            _ => Err(Refusal::Unreadable),
        }
    }

    fn precedence(&self, id: NodeId) -> Precedence {
        match self.tree[id] {
            NameNode::Prefix(operator, _)
            | NameNode::Postfix(operator, _)
            | NameNode::Binary(operator, ..)
            | NameNode::NamedCast(operator, ..) => self.operator_precedence(operator),
            NameNode::Conditional(..) => Precedence::Conditional,
            NameNode::Call { .. } | NameNode::Intrinsic { .. } => Precedence::Postfix,
            NameNode::Cast { .. } => Precedence::Cast,
            NameNode::New { .. } => Precedence::Unary,
            NameNode::Global(inner) => match self.tree[inner] {
                NameNode::New { .. } | NameNode::Prefix(..) => Precedence::Unary,
                _ => Precedence::Primary,
            },
            _ => Precedence::Primary,
        }
    }

    /// LLVM sets parentheses as if `/` were `/=`.
    fn operator_precedence(&self, operator: &Operator) -> Precedence {
        let is_misplaced = operator.symbol == "/" && self.spelling == Spelling::Llvm;
        if is_misplaced { Precedence::Assignment } else { operator.precedence }
    }

    /// Whether GNU leaves it without parentheses.
    pub(super) fn is_simple_operand(&self, id: NodeId) -> bool {
        let node = self.tree[id];
        is_qualified_name(node)
            || matches!(
                node,
                NameNode::Identifier(_)
                    | NameNode::FixedName(_)
                    | NameNode::Braced { .. }
                    | NameNode::FunctionParameter { .. }
            )
    }

    /// `loosest` is the loosest operand that needs no parentheses.
    fn operand(&mut self, id: NodeId, loosest: Precedence) -> Printed {
        let is_bare =
            if self.is_gnu() { self.is_simple_operand(id) } else { self.precedence(id) <= loosest };
        if is_bare { self.node(id) } else { self.enclosed(id) }
    }

    /// An operand that needs parentheses even if it has the operator's own precedence.
    fn tighter_operand(&mut self, id: NodeId, precedence: Precedence) -> Printed {
        if !self.is_gnu() && self.precedence(id) == precedence {
            return self.enclosed(id);
        }
        self.operand(id, precedence)
    }

    fn prefix(&mut self, operator: &Operator, mut operand: NodeId) -> Printed {
        self.text(operator.symbol);
        match operator.operands {
            Operands::Keyword => self.text(" ").operand(operand, Precedence::Comma),
            Operands::OfExpression if self.is_gnu() && operator.symbol == "noexcept" => {
                self.enclosed(operand)
            }
            Operands::OfType if operator.symbol == "sizeof" => self.text(" ").enclosed(operand),
            Operands::OfExpression | Operands::OfType if self.is_gnu() => {
                self.text(" ").operand(operand, Precedence::Primary)
            }
            Operands::OfExpression | Operands::OfType => self.text(" ").enclosed(operand),
            _ => {
                // GNU writes the address of a plain member function without its parameters.
                if let NameNode::Encoding { name, function, .. } = self.tree[operand]
                    && self.is_gnu()
                    && operator.symbol == "&"
                    && is_qualified_name(self.tree[name])
                    && self.qualifiers_of(function) == Qualifiers::default()
                {
                    operand = name;
                }
                self.tighter_operand(operand, operator.precedence)
            }
        }
    }

    fn qualifiers_of(&self, function: NodeId) -> Qualifiers {
        match self.tree[function] {
            NameNode::Function { qualifiers, .. } => qualifiers,
            _ => Qualifiers::default(),
        }
    }

    /// GNU leaves out the parameters of a function that is called.
    fn called_function(&mut self, name: NodeId, function: NodeId) -> Printed {
        let qualifiers = self.qualifiers_of(function);
        if qualifiers == Qualifiers::default() {
            return self.operand(name, Precedence::Postfix);
        }
        self.between(b"()", |printer| {
            printer.node(name)?;
            printer.qualifiers(qualifiers);
            Ok(())
        })
    }

    fn binary(&mut self, operator: &Operator, left: NodeId, right: NodeId) -> Printed {
        // A bare `>` could end a template argument list.
        let is_enclosed = match operator.symbol {
            ">" if self.is_gnu() => true,
            ">" | ">>" if !self.is_gnu() => {
                self.context_uses += 1;
                self.brackets.is_none_or(|count| count == 0)
            }
            _ => false,
        };
        match is_enclosed {
            true => self.between(b"()", |printer| printer.bare_binary(operator, left, right)),
            false => self.bare_binary(operator, left, right),
        }
    }

    fn bare_binary(&mut self, operator: &Operator, left: NodeId, right: NodeId) -> Printed {
        let Operator { symbol, operands, .. } = *operator;
        let precedence = self.operator_precedence(operator);
        if operands == Operands::Subscript {
            self.tighter_operand(left, precedence)?;
            return self.between(b"[]", |printer| printer.node(right));
        }
        let is_assignment = precedence == Precedence::Assignment;
        match is_assignment {
            true => self.tighter_operand(left, Precedence::Or)?,
            false => self.operand(left, precedence)?,
        }
        match operands {
            Operands::Member => self.text(symbol),
            _ => self.spaced(operator),
        };
        if is_assignment {
            self.operand(right, precedence)
        } else {
            self.tighter_operand(right, precedence)
        }
    }

    fn spaced(&mut self, operator: &Operator) -> &mut Self {
        let before = if operator.precedence == Precedence::Comma { "" } else { " " };
        self.either(before, "").text(operator.symbol).either(" ", "")
    }

    fn fold(
        &mut self,
        operator: &Operator,
        pack: NodeId,
        initial: Option<NodeId>,
        is_left: bool,
    ) -> Printed {
        let write = |printer: &mut Self, is_pack: bool, id: NodeId| match printer.is_gnu() {
            true => printer.with_whole_packs(|printer| printer.operand(id, Precedence::Cast)),
            false if is_pack => printer.between(b"()", |printer| printer.expansion(id)),
            false => printer.operand(id, Precedence::Cast),
        };
        let (left, right) = if is_left { (initial, Some(pack)) } else { (Some(pack), initial) };
        if let Some(left) = left {
            write(self, !is_left, left)?;
            self.either(" ", "").text(operator.symbol).either(" ", "");
        }
        self.text("...");
        let Some(right) = right else { return Ok(()) };
        write(self.either(" ", "").text(operator.symbol).either(" ", ""), is_left, right)
    }

    fn new_expression(
        &mut self,
        placement: NodeList,
        of_type: NodeId,
        initializer: Option<NodeId>,
        is_array: bool,
    ) -> Printed {
        self.text("new").either(if is_array { "[]" } else { "" }, "");
        if !placement.is_empty() {
            self.either("", " ").enclosed_list(placement)?;
        }
        self.text(" ").node(of_type)?;
        match initializer.map(|id| (id, self.tree[id])) {
            Some((_, NameNode::Parenthesized(list))) if list.is_empty() && !self.is_gnu() => Ok(()),
            Some((initializer, _)) => self.node(initializer),
            None => Ok(()),
        }
    }

    fn braced(&mut self, of_type: Option<NodeId>, elements: NodeList) -> Printed {
        if let Some(of_type) = of_type {
            if !self.is_gnu() && self.string(of_type, elements)? {
                return Ok(());
            }
            self.node(of_type)?;
        }
        self.text("{").list(elements)?;
        self.end("}")
    }

    fn designated(
        &mut self,
        first: NodeId,
        last: Option<NodeId>,
        value: NodeId,
        is_field: bool,
    ) -> Printed {
        self.text(if is_field { "." } else { "[" }).node(first)?;
        if let Some(last) = last {
            self.text(" ... ").node(last)?;
        }
        self.text(if is_field { "" } else { "]" });
        match self.tree[value] {
            NameNode::Designated { .. } => self.node(value),
            _ => self.either(" = ", "=").operand(value, Precedence::Comma),
        }
    }

    fn requires_expression(&mut self, parameters: NodeList, requirements: NodeList) -> Printed {
        self.text("requires ");
        if !parameters.is_empty() {
            self.enclosed_list(parameters)?;
            self.text(" ");
        }
        let tree = self.tree;
        self.between(b"{}", |printer| {
            for &requirement in &tree[requirements] {
                printer.text(" ").node(requirement)?;
                printer.text(";");
            }
            printer.end(" ")
        })
    }
}
