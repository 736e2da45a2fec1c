//! Types.

use super::ItaniumParser;
use crate::demangle::itanium::tree::{NameNode, NodeId, NodeList, Qualifiers};

/// The types whose code is one letter, from `a` to `z`.
static BUILTINS: [&str; 26] = [
    "signed char",
    "bool",
    "char",
    "double",
    "long double",
    "float",
    "__float128",
    "unsigned char",
    "int",
    "unsigned int",
    "",
    "long",
    "unsigned long",
    "__int128",
    "unsigned __int128",
    "",
    "",
    "",
    "short",
    "unsigned short",
    "",
    "void",
    "wchar_t",
    "long long",
    "unsigned long long",
    "...",
];

/// The built-in types whose code is `D` and one letter.
fn find_later_builtin(code: u8) -> Option<NameNode> {
    Some(NameNode::Word(match code {
        b'd' => "decimal64",
        b'e' => "decimal128",
        b'f' => "decimal32",
        b'h' => "half",
        b'i' => "char32_t",
        b's' => "char16_t",
        b'u' => "char8_t",
        b'a' => return Some(NameNode::FixedName("auto")),
        b'c' => return Some(NameNode::FixedName("decltype(auto)")),
        b'n' => return Some(NameNode::NullPointerType),
        _ => return None,
    }))
}

impl ItaniumParser<'_> {
    #[inline(always)]
    pub(super) fn type_(&mut self) -> Option<NodeId> {
        let code = self.peek();
        match BUILTINS.get(usize::from(code.wrapping_sub(b'a'))).filter(|name| !name.is_empty()) {
            Some(name) => Some(self.skip(1).add(NameNode::Builtin(code, name))),
            None => self.deeper(Self::compound_type),
        }
    }

    fn compound_type(&mut self) -> Option<NodeId> {
        let node = match self.peek_pair() {
            [b'N', _] => self.skip(1).nested_name(false)?,
            [b'Z' | b'0'..=b'9', _] | [b'S', b't'] => self.name(false)?,
            [b'S', _] => {
                let known = self.substitution()?;
                if self.is_module(known) {
                    let name = self.unqualified_name(None, Some(known), false)?;
                    self.unscoped_template(name, false)?
                } else if self.arguments_follow(known) {
                    self.template_arguments(known, false)?
                } else {
                    return Some(known);
                }
            }
            [b'P', _] => NameNode::Pointer(self.skip(1).type_()?).add_to(self),
            [code @ (b'R' | b'O'), _] => {
                let inner = self.skip(1).type_()?;
                self.add(NameNode::Reference { inner, is_rvalue: code == b'O' })
            }
            [b'r' | b'V' | b'K', _] => self.qualified_type()?,
            [b'T', b'_' | b'0'..=b'9' | b'L'] => {
                let parameter = self.template_parameter()?;
                if !self.arguments_follow(parameter) {
                    return Some(self.remember(parameter));
                }
                self.unscoped_template(parameter, false)?
            }
            _ => return self.rare_type(),
        };
        Some(self.remember(node))
    }

    /// Whether template arguments follow that are `name`'s own, and not a conversion operator's.
    #[inline]
    fn arguments_follow(&self, name: NodeId) -> bool {
        use NameNode::{Parameter, Template};
        self.peek() == b'I'
            && !(self.in_conversion
                && matches!(self.tree[name], Parameter { .. } | Template { .. }))
    }

    /// Kept out of [`Self::compound_type`], whose stack frame is repeated for each level of nesting.
    #[inline(never)]
    fn rare_type(&mut self) -> Option<NodeId> {
        let is_gnu = self.is_gnu();
        let code = self.peek_pair();
        if let Some(builtin) = find_later_builtin(code[1]).filter(|_| code[0] == b'D') {
            return Some(self.skip(2).add(builtin));
        }
        let node = match code {
            [b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x'] => {
                self.function_type(Qualifiers::default())?
            }
            [b'A', _] => {
                let size = self.skip(1).dimension()?;
                NameNode::Array { element: self.type_()?, size }.add_to(self)
            }
            [b'M', _] => {
                let class = self.skip(1).type_()?;
                NameNode::MemberPointer { class, member: self.type_()? }.add_to(self)
            }
            [b'C', _] => self.suffixed_type(if is_gnu { " _Complex" } else { " complex" })?,
            [b'G', _] => self.suffixed_type(if is_gnu { " _Imaginary" } else { " imaginary" })?,
            [b'T', b's'] => self.elaborated_type("struct ")?,
            [b'T', b'u'] => self.elaborated_type("union ")?,
            [b'T', b'e'] => self.elaborated_type("enum ")?,
            [b'U', b'0'..=b'9'] => self.vendor_qualified_type()?,
            [b'u', _] => self.vendor_type()?,
            [b'D', b'p'] => NameNode::Expansion(self.skip(2).type_()?).add_to(self),
            [b'D', b'y'] => {
                let pack = self.skip(2).type_()?;
                NameNode::PackMember { pack, index: self.expression()? }.add_to(self)
            }
            [b'D', b't' | b'T'] => self.decltype()?,
            [b'D', b'v'] => self.vector_type()?,
            [b'D', b'B'] => self.bit_precise_type("_BitInt")?,
            [b'D', b'U'] => self.bit_precise_type("unsigned _BitInt")?,
            [b'D', b'k'] => self.constrained_placeholder(" auto")?,
            [b'D', b'K'] => self.constrained_placeholder(" decltype(auto)")?,
            [b'D', b'F'] => return self.sized_float(),
            [b'D', b'A' | b'R' | b'S'] => return self.fixed_point_type(),
            [b'W' | b'L' | b'U', _] => self.name(false)?,
            _ => return None,
        };
        Some(self.remember(node))
    }

    #[inline]
    pub(super) fn qualifiers(&mut self) -> Qualifiers {
        Qualifiers(
            (u8::from(self.eat(b'r')) * Qualifiers::RESTRICT)
                | (u8::from(self.eat(b'V')) * Qualifiers::VOLATILE)
                | (u8::from(self.eat(b'K')) * Qualifiers::CONST),
        )
    }

    fn qualified_type(&mut self) -> Option<NodeId> {
        let qualifiers = self.qualifiers();
        match self.peek_pair() {
            // They qualify a member function's `this`, and the whole is one substitution.
            [b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x'] => self.function_type(qualifiers),
            _ => Some(NameNode::Qualified(self.type_()?, qualifiers).add_to(self)),
        }
    }

    fn vendor_qualified_type(&mut self) -> Option<NodeId> {
        let name = self.skip(1).source_name()?;
        let qualifier = self.with_any_arguments(name)?;
        // To clang all of a type's qualifiers make one substitution, and to GNU each group makes one.
        let inner = match self.peek_pair() {
            [b'U', b'0'..=b'9'] if !self.is_gnu() => self.deeper(Self::vendor_qualified_type)?,
            [b'r' | b'V' | b'K', _] if !self.is_gnu() => self.qualified_type()?,
            _ => self.type_()?,
        };
        Some(self.add(NameNode::VendorQualified { inner, qualifier }))
    }

    /// With arguments it is a built-in trait, such as `__remove_cv(T)`.
    fn vendor_type(&mut self) -> Option<NodeId> {
        let name = self.skip(1).source_name()?;
        if !self.eat(b'I') {
            return Some(name);
        }
        let arguments = self.list(Self::template_argument)?;
        Some(self.add(NameNode::Intrinsic { name, arguments }))
    }

    fn function_type(&mut self, mut qualifiers: Qualifiers) -> Option<NodeId> {
        let exceptions = match &self.peek_pair() {
            b"Do" => Some(self.skip(2).add(NameNode::Word("noexcept"))),
            b"DO" => {
                let condition = self.skip(2).expression()?;
                self.expect(b'E')?;
                Some(self.add(NameNode::Applied("noexcept", condition)))
            }
            b"Dw" => {
                let types = NameNode::Pack(self.skip(2).list(Self::type_)?).add_to(self);
                Some(self.add(NameNode::Applied("throw", types)))
            }
            _ => None,
        };
        qualifiers.0 |= u8::from(self.eat_all(b"Dx")) * Qualifiers::TRANSACTION_SAFE;
        self.expect(b'F')?;
        // extern "C"
        self.eat(b'Y');
        let result = Some(self.type_()?);
        let parameters = self
            .parameters(|parser| matches!(parser.peek_pair(), [b'E', _] | [b'R' | b'O', b'E']))?;
        qualifiers.0 |= u8::from(self.eat(b'R')) * Qualifiers::LVALUE;
        qualifiers.0 |= u8::from(self.eat(b'O')) * Qualifiers::RVALUE;
        self.expect(b'E')?;
        Some(self.add(NameNode::Function { result, parameters, qualifiers, exceptions }))
    }

    /// A function's parameter types. There is at least one, and a lone `void` stands for none.
    #[inline]
    pub(super) fn parameters(&mut self, is_end: impl Fn(&mut Self) -> bool) -> Option<NodeList> {
        let list = self.list_until(is_end, Self::type_)?;
        match self.tree[list] {
            [] => None,
            [only] if matches!(self.tree[only], NameNode::Builtin(b'v', _)) => {
                Some(NodeList::default())
            }
            _ => Some(list),
        }
    }

    /// A number, an expression or nothing, and then `_`.
    fn dimension(&mut self) -> Option<Option<NodeId>> {
        let size = match self.peek() {
            b'_' => None,
            b'0'..=b'9' => {
                Some(NameNode::Identifier(self.take_while(u8::is_ascii_digit)).add_to(self))
            }
            _ => Some(self.expression()?),
        };
        self.expect(b'_').map(|()| size)
    }

    fn vector_type(&mut self) -> Option<NodeId> {
        // gcc puts `_` before a size that is an expression.
        if self.skip(2).peek() == b'_' && matches!(self.peek_at(1), b'L' | b'T') {
            self.skip(1);
        }
        let size = self.dimension()?;
        let element =
            if self.eat(b'p') { self.add(NameNode::Word("pixel")) } else { self.type_()? };
        Some(self.add(NameNode::Vector { element, size }))
    }

    fn suffixed_type(&mut self, suffix: &'static str) -> Option<NodeId> {
        Some(NameNode::Suffixed(self.skip(1).type_()?, suffix).add_to(self))
    }

    fn elaborated_type(&mut self, keyword: &'static str) -> Option<NodeId> {
        Some(NameNode::Prefixed(keyword, self.skip(2).name(false)?).add_to(self))
    }

    fn constrained_placeholder(&mut self, keyword: &'static str) -> Option<NodeId> {
        Some(NameNode::Suffixed(self.skip(2).name(false)?, keyword).add_to(self))
    }

    fn bit_precise_type(&mut self, keyword: &'static str) -> Option<NodeId> {
        Some(NameNode::Applied(keyword, self.skip(2).dimension()??).add_to(self))
    }

    fn sized_float(&mut self) -> Option<NodeId> {
        if self.skip(2).eat_all(b"16b") {
            return Some(self.add(NameNode::Word("std::bfloat16_t")));
        }
        let start = self.position;
        self.digits(10)?;
        let is_extended = self.eat(b'x');
        let size = self.lexeme_from(start);
        (is_extended || self.eat(b'_')).then(|| self.add(NameNode::SizedFloat(size)))
    }

    fn fixed_point_type(&mut self) -> Option<NodeId> {
        let is_saturating = self.eat_all(b"DS");
        let keyword = match &self.peek_pair() {
            b"DA" => "_Accum",
            b"DR" => "_Fract",
            _ => return None,
        };
        let size = match self.skip(2).peek() {
            b's' => "short ",
            b't' => "unsigned short ",
            b'i' => "",
            b'j' => "unsigned ",
            b'l' => "long ",
            b'm' => "unsigned long ",
            _ => return None,
        };
        let keyword = self.skip(1).add(NameNode::Word(keyword));
        let sized = self.add(NameNode::Prefixed(size, keyword));
        Some(if is_saturating { self.add(NameNode::Prefixed("_Sat ", sized)) } else { sized })
    }

    pub(super) fn decltype(&mut self) -> Option<NodeId> {
        let expression = self.skip(2).expression()?;
        self.expect(b'E')?;
        Some(self.add(NameNode::Decltype(expression)))
    }
}
