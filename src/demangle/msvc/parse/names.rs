//! Qualified names and template arguments.

use std::mem;

use super::{BACK_REFERENCES, MsvcParser, split_number};
use crate::demangle::msvc::codes::{ANONYMOUS, find_special_name};
use crate::demangle::msvc::tree::{NamePart, PartId};

/// What a name says about the rest of its symbol. The parts are blanks, filled in from that rest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NameRole {
    Plain,
    /// A constructor or destructor, which is called after its class.
    Structor(PartId),
    /// `operator T`, whose `T` is the return type.
    Conversion(PartId),
    /// The guard of a local static variable.
    Guard,
}

impl<'a> MsvcParser<'a> {
    pub(super) fn symbol_name(&mut self) -> Option<(PartId, NameRole)> {
        let (name, role) = if self.eat("?$") { self.template()? } else { self.own_name()? };
        let names = self.scopes(name)?;
        if let NameRole::Structor(blank) = role {
            let class = *names.iter().nth_back(1)?;
            self.parts[blank] = NamePart::Joined(vec![class], "");
        }
        Some((self.add(NamePart::Joined(names, "::")), role))
    }

    pub(super) fn type_name(&mut self) -> Option<PartId> {
        let name = self.simple_name()?;
        let names = self.scopes(name)?;
        Some(self.add(NamePart::Joined(names, "::")))
    }

    /// The scopes of `name`, outermost first, and `name`.
    fn scopes(&mut self, name: PartId) -> Option<Vec<PartId>> {
        let mut names = vec![name];
        while !self.eat("@") {
            let block = self.rest.strip_prefix('?').and_then(split_number);
            names.push(match block {
                Some((number, rest)) if rest.starts_with("??") => {
                    self.rest = &rest[1..];
                    let function = self.symbol()?;
                    self.add(NamePart::Block { function, number: number as u64 })
                }
                _ if self.eat("?A") => {
                    let key = self.word()?;
                    let repeated = self.add(NamePart::RepeatedAnonymous(key));
                    self.remember(key, repeated);
                    self.text(ANONYMOUS)
                }
                _ => self.simple_name()?,
            });
        }
        names.reverse();
        Some(names)
    }

    /// Text that ends in `@`.
    fn word(&mut self) -> Option<&'a str> {
        let (word, rest) = self.rest.split_once('@')?;
        self.rest = rest;
        Some(word)
    }

    fn remember(&mut self, mangled: &'a str, part: PartId) {
        let names = &mut self.known.names;
        if names.len() < BACK_REFERENCES && names.iter().all(|&(known, _)| known != mangled) {
            names.push((mangled, part));
        }
    }

    /// An identifier, a template with its arguments, or a digit that stands for one.
    pub(super) fn simple_name(&mut self) -> Option<PartId> {
        let start = self.rest;
        if self.peek().is_ascii_digit() {
            let index = usize::from(self.next()? - b'0');
            return self.known.names.get(index).map(|&(_, part)| part);
        }
        if self.eat("?$") {
            let (template, role) = self.template()?;
            let repeated = self.add(NamePart::Repeated(template));
            self.remember(&start[..start.len() - self.rest.len()], repeated);
            return (role == NameRole::Plain).then_some(template);
        }
        let word = self.word().filter(|word| !word.is_empty())?;
        let name = self.text(word);
        self.remember(word, name);
        Some(name)
    }

    /// The innermost part of a symbol's or a template's name, which may be an operator.
    fn own_name(&mut self) -> Option<(PartId, NameRole)> {
        if !self.eat("?") {
            return Some((self.simple_name()?, NameRole::Plain));
        }
        let underscores = self.rest.bytes().take(2).take_while(|&byte| byte == b'_').count();
        let code = self.take(if self.rest.starts_with("_R") { 3 } else { underscores + 1 })?;
        let text = match code {
            "0" | "1" => {
                let blank = self.text("");
                let name = self.around(if code == "1" { "~" } else { "" }, blank, "");
                return Some((name, NameRole::Structor(blank)));
            }
            "__K" => format!("operator \"\"{}", self.word()?).into(),
            "_R1" => format!("`RTTI Base Class Descriptor at ({})'", self.offsets(4)?).into(),
            _ => std::borrow::Cow::from(find_special_name(code)?),
        };
        let name = self.text(text);
        Some(match code {
            "B" => {
                let blank = self.text("");
                (self.add(NamePart::Joined(vec![name, blank], " ")), NameRole::Conversion(blank))
            }
            "_B" | "__J" => (name, NameRole::Guard),
            _ => (name, NameRole::Plain),
        })
    }

    fn template(&mut self) -> Option<(PartId, NameRole)> {
        let outer = mem::take(&mut self.known);
        let mut role = NameRole::Plain;
        let template = self.deeper(|parser| {
            let name;
            (name, role) = parser.own_name()?;
            let mut arguments = Vec::new();
            while !parser.eat("@") {
                // Empty packs, and the end of a pack.
                if !["$S", "$$V", "$$$V", "$$Z"].iter().any(|code| parser.eat(code)) {
                    arguments.push(parser.template_argument()?);
                }
            }
            // A conversion's arguments stand between `operator` and the type.
            if let (NameRole::Conversion(_), NamePart::Joined(words, _)) =
                (role, &parser.parts[name])
            {
                let (operator, blank) = (words[0], words[1]);
                let template = parser.add(NamePart::Template { name: operator, arguments });
                return Some(parser.add(NamePart::Joined(vec![template, blank], " ")));
            }
            Some(parser.add(NamePart::Template { name, arguments }))
        })?;
        self.known = outer;
        Some((template, role))
    }

    fn template_argument(&mut self) -> Option<PartId> {
        if self.eat("$M") {
            // The type of an `auto` parameter is not printed.
            self.type_()?;
            self.value()
        } else if self.eat("$$Y") {
            self.type_name()
        } else if !self.rest.starts_with("$$") && self.eat("$") {
            self.value()
        } else {
            self.eat("$$B");
            self.type_()
        }
    }

    fn value(&mut self) -> Option<PartId> {
        let code = self.next()?;
        let (symbol, count) = match code {
            b'0' => return self.number().map(|number| self.text(number.to_string())),
            b'1' => return self.symbol().map(|symbol| self.around("&", symbol, "")),
            b'E' => return self.symbol(),
            b'A' => return self.float(|bits| f32::from_bits(bits as u32).to_string()),
            b'B' => return self.float(|bits| f64::from_bits(bits).to_string()),
            b'2' | b'3' => return self.deeper(|parser| parser.aggregate(code == b'3')),
            // Pointers to members, with more offsets for each more general kind of inheritance.
            b'F' | b'G' => (None, code - b'F' + 2),
            b'H'..=b'J' if self.peek() == b'?' => (Some(self.symbol()?), code - b'H' + 1),
            b'H'..=b'J' => (None, code - b'H' + 1),
            _ => return None,
        };
        let offsets = self.offsets(usize::from(count))?;
        let members = symbol.into_iter().chain([self.text(offsets)]).collect();
        let members = self.add(NamePart::Joined(members, ", "));
        Some(self.around("{", members, "}"))
    }

    fn float(&mut self, spell: impl Fn(u64) -> String) -> Option<PartId> {
        self.number().map(|bits| self.text(spell(bits as u64)))
    }

    /// A value of a class or array type. A class's scalar members each have their type first.
    fn aggregate(&mut self, is_array: bool) -> Option<PartId> {
        let of_type = self.type_()?;
        let mut members = Vec::new();
        while !self.eat("@") {
            if !is_array && !matches!(self.peek(), b'2' | b'3') {
                self.type_()?;
            }
            members.push(self.value()?);
            if is_array {
                self.expect("@")?;
            }
        }
        let members = self.add(NamePart::Joined(members, ", "));
        let braced = self.around("{", members, "}");
        Some(if is_array { braced } else { self.add(NamePart::Joined(vec![of_type, braced], "")) })
    }
}
