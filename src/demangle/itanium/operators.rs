//! The operators, by their two-letter codes.

/// How tightly an expression binds, tightest first, as in C++.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    Primary,
    Postfix,
    Unary,
    Cast,
    MemberPointer,
    Multiplicative,
    Additive,
    Shift,
    ThreeWay,
    Relational,
    Equality,
    BitAnd,
    BitXor,
    BitOr,
    And,
    Or,
    Conditional,
    Assignment,
    Comma,
}

/// What follows an operator's code in an expression, and how the whole is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operands {
    Prefix,
    /// `++` and `--`, which are prefixes if `_` follows.
    Step,
    /// A keyword before an expression, which it does not enclose.
    Keyword,
    /// `sizeof (expression)` and its kind.
    OfExpression,
    OfType,
    Binary,
    /// `.`, `->`, `.*` and `->*`, which have no spaces around them.
    Member,
    Subscript,
    Conditional,
    Call,
    NamedCast,
    New,
}

#[derive(Debug)]
pub(super) struct Operator {
    pub symbol: &'static str,
    pub operands: Operands,
    pub precedence: Precedence,
}

pub(super) fn find_operator(code: [u8; 2]) -> Option<&'static Operator> {
    macro_rules! table {
        ($($code:literal $symbol:literal $operands:ident $precedence:ident,)*) => {
            match &code {
                $($code => Some(&Operator {
                    symbol: $symbol,
                    operands: Operands::$operands,
                    precedence: Precedence::$precedence,
                }),)*
                _ => None,
            }
        };
    }
    table! {
        b"nw" "new" New Unary,
        b"na" "new[]" New Unary,
        b"dl" "delete" Keyword Unary,
        b"da" "delete[]" Keyword Unary,
        b"aw" "co_await" Keyword Unary,
        b"tw" "throw" Keyword Primary,
        b"ps" "+" Prefix Unary,
        b"ng" "-" Prefix Unary,
        b"ad" "&" Prefix Unary,
        b"de" "*" Prefix Unary,
        b"co" "~" Prefix Unary,
        b"nt" "!" Prefix Unary,
        b"pp" "++" Step Postfix,
        b"mm" "--" Step Postfix,
        b"pl" "+" Binary Additive,
        b"mi" "-" Binary Additive,
        b"ml" "*" Binary Multiplicative,
        b"dv" "/" Binary Multiplicative,
        b"rm" "%" Binary Multiplicative,
        b"an" "&" Binary BitAnd,
        b"or" "|" Binary BitOr,
        b"eo" "^" Binary BitXor,
        b"ls" "<<" Binary Shift,
        b"rs" ">>" Binary Shift,
        b"aS" "=" Binary Assignment,
        b"pL" "+=" Binary Assignment,
        b"mI" "-=" Binary Assignment,
        b"mL" "*=" Binary Assignment,
        b"dV" "/=" Binary Assignment,
        b"rM" "%=" Binary Assignment,
        b"aN" "&=" Binary Assignment,
        b"oR" "|=" Binary Assignment,
        b"eO" "^=" Binary Assignment,
        b"lS" "<<=" Binary Assignment,
        b"rS" ">>=" Binary Assignment,
        b"eq" "==" Binary Equality,
        b"ne" "!=" Binary Equality,
        b"lt" "<" Binary Relational,
        b"gt" ">" Binary Relational,
        b"le" "<=" Binary Relational,
        b"ge" ">=" Binary Relational,
        b"ss" "<=>" Binary ThreeWay,
        b"aa" "&&" Binary And,
        b"oo" "||" Binary Or,
        b"cm" "," Binary Comma,
        b"dt" "." Member Postfix,
        b"pt" "->" Member Postfix,
        b"ds" ".*" Member MemberPointer,
        b"pm" "->*" Member MemberPointer,
        b"cl" "()" Call Postfix,
        b"ix" "[]" Subscript Postfix,
        b"qu" "?" Conditional Conditional,
        b"dc" "dynamic_cast" NamedCast Postfix,
        b"sc" "static_cast" NamedCast Postfix,
        b"cc" "const_cast" NamedCast Postfix,
        b"rc" "reinterpret_cast" NamedCast Postfix,
        b"st" "sizeof" OfType Unary,
        b"sz" "sizeof" OfExpression Unary,
        b"at" "alignof" OfType Unary,
        b"az" "alignof" OfExpression Unary,
        b"ti" "typeid" OfType Postfix,
        b"te" "typeid" OfExpression Postfix,
        b"nx" "noexcept" OfExpression Unary,
    }
}
