//! Expressions in template arguments and `decltype`.
//!
//! The crate puts parentheses around nearly every operand. GNU leaves them off names, and LLVM
//! wherever precedence allows.

use super::Printer;

/// How loosely an operator binds.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    /// A name, a literal or a call.
    #[default]
    None,
    Unary,
    Product,
    Sum,
    Shift,
    Order,
    Equality,
    BitAnd,
    BitXor,
    BitOr,
    And,
    Or,
}

impl Precedence {
    fn of_binary(operator: &str) -> Option<Self> {
        Some(match operator {
            "*" | "/" | "%" => Self::Product,
            "+" | "-" => Self::Sum,
            "<<" | ">>" => Self::Shift,
            "<" | "<=" | ">=" => Self::Order,
            "==" | "!=" => Self::Equality,
            "&" => Self::BitAnd,
            "^" => Self::BitXor,
            "|" => Self::BitOr,
            "&&" => Self::And,
            "||" => Self::Or,
            _ => return None,
        })
    }
}

impl Printer<'_> {
    /// Prints `token` if it is an operator of an expression, and says whether it was.
    pub(super) fn operator(&mut self, token: &str) -> bool {
        if self.text().is_empty() && matches!(token, "!" | "~" | "*") {
            self.list.element.precedence = Precedence::Unary;
            self.put(token);
            return true;
        }
        // A sign after a cast belongs to a literal, and `(long)-1` looks the same so far.
        let precedence = Precedence::of_binary(token).filter(|_| token != "-");
        let Some(precedence) = precedence.filter(|_| self.list.element.operand.is_some()) else {
            return false;
        };
        self.list.element.precedence = precedence;
        self.settle_operand(true);
        if self.is_llvm() {
            self.out.extend([" ", token, " "].map(str::bytes).into_iter().flatten());
        } else {
            self.put(token);
        }
        true
    }

    /// Drops the parentheses around the operand that was printed last, if the dialect has none.
    pub(super) fn settle_operand(&mut self, is_left: bool) {
        let Some((start, inner)) = self.list.element.operand.take() else {
            return;
        };
        let outer = self.list.element.precedence;
        let is_needless = match self.out.get(start..) {
            Some([b'(', .., b')']) if self.is_llvm() => {
                inner == Precedence::None || inner < outer || (inner == outer && is_left)
            }
            Some([b'(', first, .., last, b')']) => {
                let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
                let is_literal = first.is_ascii_digit()
                    || *first == b'('
                    || matches!(&self.out[start..], b"(true)" | b"(false)");
                inner == Precedence::None && is_name(last) && !is_literal
            }
            _ => false,
        };
        if is_needless {
            self.unwrap(start);
        }
    }

    /// Drops the parenthesis at `start` and the one that ends the text.
    pub(super) fn unwrap(&mut self, start: usize) {
        self.out.pop();
        self.edit(start..start + 1, b"");
    }
}
