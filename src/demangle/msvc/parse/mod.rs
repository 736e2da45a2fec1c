//! Builds the parts of a mangled name, in one pass. This file reads whole symbols.

mod names;
mod types;

use std::borrow::Cow;

use self::names::NameRole;
use super::tree::{FunctionType, NamePart, PartId};
use crate::demangle::limits::NAME_NESTING;

/// What the digits stand for. Each template's argument list has its own.
#[derive(Default)]
struct BackReferences<'a> {
    /// Each with its mangled text, since none is kept twice.
    names: Vec<(&'a str, PartId)>,
    parameters: Vec<PartId>,
}

const BACK_REFERENCES: usize = 10;

struct MsvcParser<'a> {
    rest: &'a str,
    parts: Vec<NamePart<'a>>,
    known: BackReferences<'a>,
    depth: u32,
}

/// Gives the parts and the outermost. As in LLVM, text after the symbol is ignored.
pub(super) fn parse(name: &str) -> Option<(Vec<NamePart<'_>>, PartId)> {
    let parts = Vec::with_capacity(name.len());
    let mut parser = MsvcParser { rest: name, parts, known: BackReferences::default(), depth: 0 };
    let root = parser.symbol()?;
    Some((parser.parts, root))
}

impl<'a> MsvcParser<'a> {
    fn peek(&self) -> u8 {
        self.rest.bytes().next().unwrap_or(0)
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(taken)
    }

    fn next(&mut self) -> Option<u8> {
        self.take(1).map(|taken| taken.as_bytes()[0])
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.starts_with(text) && self.take(text.len()).is_some()
    }

    fn expect(&mut self, text: &str) -> Option<()> {
        self.eat(text).then_some(())
    }

    fn add(&mut self, part: NamePart<'a>) -> PartId {
        self.parts.push(part);
        self.parts.len() - 1
    }

    fn text(&mut self, text: impl Into<Cow<'a, str>>) -> PartId {
        self.add(NamePart::Text(text.into()))
    }

    /// `inner` between two texts.
    fn around(&mut self, before: &'a str, inner: PartId, after: impl Into<Cow<'a, str>>) -> PartId {
        let parts = vec![self.text(before), inner, self.text(after)];
        self.add(NamePart::Joined(parts, ""))
    }

    /// Every cycle in the grammar goes through here.
    fn deeper(&mut self, read: impl FnOnce(&mut Self) -> Option<PartId>) -> Option<PartId> {
        self.depth += 1;
        (self.depth <= NAME_NESTING).then_some(())?;
        let part = read(self)?;
        self.depth -= 1;
        Some(part)
    }

    fn number(&mut self) -> Option<i128> {
        let (value, rest) = split_number(self.rest)?;
        self.rest = rest;
        Some(value)
    }

    /// `count` offsets, with commas between them.
    fn offsets(&mut self, count: usize) -> Option<String> {
        // A negative one may be written as its 32 bits.
        let offsets = (0..count).map(|_| self.number().map(|offset| (offset as i32).to_string()));
        Some(offsets.collect::<Option<Vec<_>>>()?.join(", "))
    }

    fn symbol(&mut self) -> Option<PartId> {
        self.deeper(|parser| {
            parser.expect("?")?;
            if parser.eat("?_R0") {
                let of_type = parser.result_type()?;
                parser.expect("@8")?;
                let name = parser.text("`RTTI Type Descriptor'");
                Some(parser.declaration(name, of_type, String::new()))
            } else if parser.eat("?__E") {
                parser.stub("`dynamic initializer for ")
            } else if parser.eat("?__F") {
                parser.stub("`dynamic atexit destructor for ")
            } else {
                parser.named_symbol()
            }
        })
    }

    fn declaration(&mut self, name: PartId, of_type: PartId, access: String) -> PartId {
        self.add(NamePart::Declaration { name, of_type, access, is_thunk: false })
    }

    /// A function that builds or destroys a global variable.
    fn stub(&mut self, words: &'a str) -> Option<PartId> {
        // A static member is given whole, with its type. Old versions of clang left out the `?`.
        let is_whole = !self.rest.starts_with("?$") && self.eat("?");
        let (mut subject, _) = self.symbol_name()?;
        let mut quote = "'";
        if self.peek().is_ascii_digit() {
            (subject, quote) = (self.variable(subject)?, "`");
            self.expect(if is_whole { "@@" } else { "@" })?;
        }
        let quoted = self.around(quote, subject, "''");
        let name = self.around(words, quoted, "");
        self.function(name, NameRole::Plain)
    }

    fn named_symbol(&mut self) -> Option<PartId> {
        let (name, role) = self.symbol_name()?;
        match self.peek() {
            b'0'..=b'5' if role == NameRole::Guard => {
                (self.eat("5") || self.eat("4IA")).then_some(())?;
                let block = self.number().filter(|&block| block > 0);
                Some(self.around("", name, block.map_or(String::new(), |n| format!("{{{n}}}"))))
            }
            b'0'..=b'4' => self.variable(name),
            b'6' | b'7' => self.table(name),
            b'8' => self.take(1).map(|_| name),
            _ if self.eat("$B") => {
                let offset = self.number()?;
                self.expect("A")?;
                let name = self.around("", name, format!("{{{offset}, {{flat}}}}"));
                let convention = self.convention()?;
                let of_type =
                    self.add(NamePart::Function(FunctionType { convention, ..<_>::default() }));
                Some(self.add(NamePart::Declaration {
                    name,
                    of_type,
                    access: String::new(),
                    is_thunk: true,
                }))
            }
            _ => self.function(name, role),
        }
    }

    fn table(&mut self, name: PartId) -> Option<PartId> {
        self.take(1)?;
        let qualifiers = ["", "const ", "volatile ", "const volatile "];
        let qualifiers = qualifiers[usize::from(self.qualifiers()?.0)];
        let mut bases = Vec::new();
        while !self.rest.is_empty() && !self.eat("@") {
            bases.push(self.type_name()?);
        }
        let mut parts = vec![self.text(qualifiers), name];
        if !bases.is_empty() {
            let bases = self.add(NamePart::Joined(bases, "'s `"));
            parts.push(self.around("{for `", bases, "'}"));
        }
        Some(self.add(NamePart::Joined(parts, "")))
    }

    fn variable(&mut self, name: PartId) -> Option<PartId> {
        let access = match self.next()? {
            b'0' => "private: static ",
            b'1' => "protected: static ",
            b'2' => "public: static ",
            _ => "",
        };
        let of_type = self.type_()?;
        // A pointer repeats its own qualifiers, and then those of what it points to.
        let own = self.pointer_qualifiers();
        let (qualifiers, is_member) = self.qualifiers()?;
        if is_member {
            self.type_name()?;
        }
        match self.parts[of_type] {
            NamePart::Pointer { target, .. } => {
                self.qualify(of_type, own);
                self.qualify(target, qualifiers);
            }
            _ => self.qualify(of_type, qualifiers),
        }
        Some(self.declaration(name, of_type, access.to_owned()))
    }

    fn function(&mut self, mut name: PartId, role: NameRole) -> Option<PartId> {
        // Arm64EC marks its own code so.
        self.eat("$$h");
        let linkage = if self.eat("$$J0") { "extern \"C\" " } else { "" };
        // Each access has eight letters: a near and a far one for each of four kinds.
        let (access, kind, thunk) = match self.next()? {
            b'9' => {
                let of_type = self.add(NamePart::Function(FunctionType::default()));
                return Some(self.declaration(name, of_type, "extern \"C\" ".to_owned()));
            }
            b'Y' | b'Z' => (3, 1, None),
            code @ b'A'..=b'X' => {
                let kind = (code - b'A') % 8 / 2;
                ((code - b'A') / 8, kind, (kind == 3).then_some(("adjustor", 1)))
            }
            b'$' => {
                let thunk = if self.eat("R") { ("vtordispex", 4) } else { ("vtordisp", 2) };
                (self.next()?.checked_sub(b'0').filter(|&code| code < 6)? / 2, 3, Some(thunk))
            }
            _ => return None,
        };
        if let Some((word, count)) = thunk {
            let offsets = self.offsets(count)?;
            name = self.around("", name, format!("`{word}{{{offsets}}}'"));
        }
        let function = self.function_type(kind != 1)?;
        if let NameRole::Conversion(target) = role {
            self.parts[target] = NamePart::Joined(vec![function.result?], "");
        }
        let of_type = self.add(NamePart::Function(function));
        let kind = if access == 3 {
            ""
        } else {
            ["", "static ", "virtual ", "virtual "][usize::from(kind)]
        };
        let access = ["private: ", "protected: ", "public: ", ""][usize::from(access)];
        let access = [access, kind, linkage].concat();
        Some(self.add(NamePart::Declaration { name, of_type, access, is_thunk: thunk.is_some() }))
    }
}

/// A digit stands for 1 to 10. Any other number is hexadecimal, in the letters `A` to `P`, and
/// ends in `@`. `?` is the minus sign.
pub(super) fn split_number(text: &str) -> Option<(i128, &str)> {
    let (sign, text) = text.strip_prefix('?').map_or((1, text), |text| (-1, text));
    if let Some(digit @ b'0'..=b'9') = text.bytes().next() {
        return Some((sign * i128::from(digit - b'0' + 1), &text[1..]));
    }
    let length = text.bytes().take(16).take_while(|byte| matches!(byte, b'A'..=b'P')).count();
    let value =
        text.bytes().take(length).fold(0, |value, byte| value * 16 + i128::from(byte - b'A'));
    Some((sign * value, text[length..].strip_prefix('@')?))
}
