//! Types.

use super::{BACK_REFERENCES, MsvcParser};
use crate::demangle::msvc::codes::{find_builtin, find_convention};
use crate::demangle::msvc::tree::{
    FunctionType, HANDLE, NamePart, PartId, RESTRICT, UNALIGNED, VOLATILE,
};

impl MsvcParser<'_> {
    /// `const` and `volatile`, and whether the class of a pointer to a member follows.
    pub(super) fn qualifiers(&mut self) -> Option<(u8, bool)> {
        match self.next()? {
            code @ b'A'..=b'D' => Some((code - b'A', false)),
            code @ b'Q'..=b'T' => Some((code - b'Q', true)),
            _ => None,
        }
    }

    pub(super) fn pointer_qualifiers(&mut self) -> u8 {
        // `__ptr64`, which is not printed.
        self.eat("E");
        let codes = [("I", RESTRICT), ("F", UNALIGNED), ("$A", HANDLE)].into_iter();
        codes.filter(|(code, _)| self.eat(code)).map(|(_, qualifier)| qualifier).sum()
    }

    /// Adds qualifiers to a type that has just been read.
    pub(super) fn qualify(&mut self, id: PartId, more: u8) {
        if let NamePart::Plain(_, qualifiers)
        | NamePart::Pointer { qualifiers, .. }
        | NamePart::Array { qualifiers, .. }
        | NamePart::Function(FunctionType { qualifiers, .. }) = &mut self.parts[id]
        {
            *qualifiers |= more;
        }
    }

    fn qualified_type(&mut self) -> Option<PartId> {
        let (qualifiers, _) = self.qualifiers()?;
        let id = self.type_()?;
        self.qualify(id, qualifiers);
        Some(id)
    }

    pub(super) fn result_type(&mut self) -> Option<PartId> {
        if self.eat("?") { self.qualified_type() } else { self.type_() }
    }

    pub(super) fn type_(&mut self) -> Option<PartId> {
        self.deeper(|parser| {
            let length = match parser.peek() {
                b'$' => 3,
                b'_' | b'W' => 2,
                _ => 1,
            };
            let name = match parser.take(length)? {
                "T" => parser.tagged_name("union ")?,
                "U" => parser.tagged_name("struct ")?,
                "V" => parser.tagged_name("class ")?,
                "W4" => parser.tagged_name("enum ")?,
                code @ ("P" | "Q" | "R" | "S") => {
                    return parser.pointer("*", code.as_bytes()[0] - b'P');
                }
                "A" => return parser.pointer("&", 0),
                "B" => return parser.pointer("&", VOLATILE),
                "$$Q" => return parser.pointer("&&", 0),
                "$$R" => return parser.pointer("&&", VOLATILE),
                "$$C" => return parser.qualified_type(),
                "$$A" => return parser.bare_function(),
                "Y" => return parser.array(),
                // A placeholder, such as `<auto>`.
                "?" => parser.simple_name().filter(|_| parser.eat("@"))?,
                "_V" => parser.type_().map(|object| parser.around("this ", object, ""))?,
                code => parser.text(find_builtin(code)?),
            };
            Some(parser.add(NamePart::Plain(name, 0)))
        })
    }

    fn tagged_name(&mut self, keyword: &'static str) -> Option<PartId> {
        let parts = vec![self.text(keyword), self.type_name()?];
        Some(self.add(NamePart::Joined(parts, "")))
    }

    fn pointer(&mut self, symbol: &'static str, mut qualifiers: u8) -> Option<PartId> {
        let (class, target) = if self.eat("6") {
            (None, self.function_part(false)?)
        } else if self.eat("8") {
            (Some(self.type_name()?), self.function_part(true)?)
        } else {
            qualifiers |= self.pointer_qualifiers();
            let (target_qualifiers, is_member) = self.qualifiers()?;
            let class = if is_member { Some(self.type_name()?) } else { None };
            let target = self.type_()?;
            self.qualify(target, target_qualifiers);
            (class, target)
        };
        let symbol = if qualifiers & HANDLE != 0 { "^" } else { symbol };
        Some(self.add(NamePart::Pointer { target, class, symbol, qualifiers }))
    }

    fn array(&mut self) -> Option<PartId> {
        let rank = self.number().filter(|&rank| rank > 0)?;
        let sizes = (0..rank).map(|_| u64::try_from(self.number()?).ok()).collect::<Option<_>>()?;
        let qualifiers = if self.eat("$$C") { self.qualifiers()?.0 } else { 0 };
        let element = self.type_()?;
        Some(self.add(NamePart::Array { element, sizes, qualifiers }))
    }

    fn bare_function(&mut self) -> Option<PartId> {
        let has_this = self.eat("8@@");
        (has_this || self.eat("6")).then(|| self.function_part(has_this))?
    }

    fn function_part(&mut self, has_this: bool) -> Option<PartId> {
        self.function_type(has_this).map(|function| self.add(NamePart::Function(function)))
    }

    pub(super) fn convention(&mut self) -> Option<&'static str> {
        find_convention(self.next()?)
    }

    pub(super) fn function_type(&mut self, has_this: bool) -> Option<FunctionType> {
        let mut function = FunctionType::default();
        if has_this {
            function.qualifiers = self.pointer_qualifiers();
            let references = [("G", " &"), ("H", " &&")];
            let reference = references.into_iter().find(|(code, _)| self.eat(code));
            function.reference = reference.map_or("", |(_, text)| text);
            function.qualifiers |= self.qualifiers()?.0;
        }
        function.convention = self.convention()?;
        function.result = if self.eat("@") { None } else { Some(self.result_type()?) };
        function.parameters = Some(self.parameters()?);
        function.is_noexcept = self.eat("_E");
        (function.is_noexcept || self.eat("Z")).then_some(function)
    }

    fn parameters(&mut self) -> Option<Vec<PartId>> {
        if self.eat("X") {
            return Some(vec![self.text("void")]);
        }
        let mut parameters = Vec::new();
        while !self.eat("@") {
            if self.eat("Z") {
                parameters.push(self.text("..."));
                break;
            }
            if self.peek().is_ascii_digit() {
                let index = usize::from(self.next()? - b'0');
                parameters.push(*self.known.parameters.get(index)?);
                continue;
            }
            let before = self.rest.len();
            let parameter = self.type_()?;
            // A type of one letter is no longer than its digit would be.
            if before - self.rest.len() > 1 && self.known.parameters.len() < BACK_REFERENCES {
                self.known.parameters.push(parameter);
            }
            parameters.push(parameter);
        }
        Some(parameters)
    }
}
