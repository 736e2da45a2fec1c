//! Identifiers, marks, literals and the crate's fixed words.

use std::fmt;

use bstr::ByteSlice;

use super::{Expected, Kind, Printer};
use crate::demangle::cpp::marks;

impl Printer<'_> {
    /// An identifier, a mark or the digits of a literal.
    #[inline]
    pub(super) fn word(&mut self, word: &str) -> fmt::Result {
        match word.as_bytes() {
            [b'$', b'.', mark, rest @ ..] => return self.mark(*mark, rest).ok_or(fmt::Error),
            [b'0'..=b'9', ..] => self.literal(word),
            _ => self.put(word),
        }
        Ok(())
    }

    fn mark(&mut self, mark: u8, number: &[u8]) -> Option<()> {
        match mark {
            marks::CONSTRUCTOR => self.constructor(),
            marks::UNNAMED_TYPE => self.unnamed_type(number),
            _ => {
                // The crate puts a space before what it takes for a qualifier.
                self.forget_gap(self.out.len());
                self.out.pop_if(|byte| *byte == b' ')?;
                self.expand(mark)
            }
        }
    }

    /// Repeats the name of the class.
    fn constructor(&mut self) -> Option<()> {
        self.spell_out_class();
        let element = &mut self.list.element;
        element.in_constructor = true;
        let mut end = self.out.strip_suffix(b"::")?.len();
        for skipped in [&element.stray, &element.arguments] {
            if skipped.end == end {
                end = skipped.start;
            }
        }
        let class = self.out.get(element.start..end)?;
        let start = class.rfind("::").map(|at| at + 2);
        let start = start.max(class.rfind_byte(b' ').map(|at| at + 1));
        let start = element.start + start.unwrap_or(0);
        let tag = self.out[start..end].find_byte(b'[');
        self.out.extend_from_within(start..tag.map_or(end, |at| start + at));
        Some(())
    }

    /// Both tools write `std::string` and the streams in full before a constructor or destructor.
    fn spell_out_class(&mut self) -> Option<&'static str> {
        const CLASSES: [(&str, &str, &str); 4] = [
            ("std::string::", "basic_string", ", std::allocator<char>"),
            ("std::istream::", "basic_istream", ""),
            ("std::ostream::", "basic_ostream", ""),
            ("std::iostream::", "basic_iostream", ""),
        ];
        let end = self.out.len() - usize::from(self.out.ends_with(b"~"));
        let ends_with = |short: &str| self.out[..end].ends_with(short.as_bytes());
        let &(short, name, allocator) = CLASSES.iter().find(|class| ends_with(class.0))?;
        let space = if self.is_llvm() { "" } else { " " };
        let full = format!("std::{name}<char, std::char_traits<char>{allocator}{space}>::");
        let start = end - short.len();
        self.edit(start..end, full.as_bytes());
        self.list.element.arguments = start + "std::".len() + name.len()..start + full.len() - 2;
        Some(name)
    }

    fn unnamed_type(&mut self, number: &[u8]) -> Option<()> {
        let number = number.to_str().ok()?;
        let ordinal = match number {
            "" => 1,
            _ => u64::from(number.parse::<u32>().ok()?) + 2,
        };
        self.pick(&format!("'unnamed{number}'"), &format!("{{unnamed type#{ordinal}}}"));
        Some(())
    }

    /// Writes `1ul` for `(unsigned long)1`.
    fn literal(&mut self, digits: &str) {
        const SUFFIXES: [(&str, &str); 5] = [
            ("(unsigned long)", "ul"),
            ("(unsigned int)", "u"),
            ("(long)", "l"),
            ("(long long)", "ll"),
            ("(unsigned long long)", "ull"),
        ];
        self.list.element.operand = None;
        let end = self.out.len() - usize::from(self.out.ends_with(b"-"));
        let ends_with = |cast: &str| self.out[..end].ends_with(cast.as_bytes());
        let found = SUFFIXES.iter().find(|(cast, _)| ends_with(cast));
        self.put(digits);
        if let Some((cast, suffix)) = found {
            self.edit(end - cast.len()..end, b"");
            self.put(suffix);
        }
    }

    pub(super) fn ends_with_operator_name(&self) -> bool {
        let text = self.text();
        let symbols = text.iter().rev().take(3);
        let symbols = symbols.take_while(|byte| byte.is_ascii_punctuation());
        text[..text.len() - symbols.count()].ends_with(b"operator")
    }

    /// Any token that is neither part of the mangled name nor one of the commonest.
    pub(super) fn keyword(&mut self, token: &str) -> fmt::Result {
        if self.operator(token) {
            return Ok(());
        }
        if self.out.ends_with(b"operator ") {
            self.forget_gap(self.out.len());
        }
        match token {
            "const" | "volatile" | "restrict" | "noexcept" | "&" | "&&" | "*" | "[" => {
                self.forget_gap(self.out.len());
                self.put(token);
            }
            "::*" => self.member_pointer(),
            "..." => return self.ellipsis().ok_or(fmt::Error),
            "{lambda(" => {
                self.pick("'lambda'(", token);
                self.open(Kind::LambdaParameters);
            }
            ")#" if self.list.kind == Kind::LambdaParameters => {
                let start = self.list.start;
                self.close_parenthesis();
                self.put_or_expect("", "#", Expected::LambdaNumber(start));
            }
            "auto:" => {
                self.put_or_expect("auto", token, Expected::Unwanted);
                self.last_auto = self.out.len();
            }
            "{parm#" => self.put_or_expect("fp", token, Expected::ParameterNumber),
            marks::MEMBER_AS_CAST => self.open(Kind::Member),
            ">(" if self.list.kind == Kind::Member => {
                self.start_element();
                self.put("::");
            }
            "std::nullptr_t" => self.pick(token, "decltype(nullptr)"),
            "std::basic_istream<char, std::char_traits<char> >" => self.put("std::istream"),
            "std::basic_iostream<char, std::char_traits<char> >" => self.put("std::iostream"),
            "string" | "ostream" | "basic_istream" | "basic_iostream" => {
                let name = self.spell_out_class();
                self.put(name.unwrap_or(token));
            }
            "::operator \"\"" => {
                let start = self.out.rfind("operator").ok_or(fmt::Error)? + "operator".len();
                self.edit(start..start, b"\"\" ");
            }
            " complex" => self.pick(token, " _Complex"),
            " imaginary" => self.pick(token, " _Imaginary"),
            "decltype (" => {
                self.pick("decltype(", token);
                self.open(Kind::OtherParentheses);
            }
            "TLS init function for " => {
                self.pick("thread-local initialization routine for ", token)
            }
            "TLS wrapper function for " => self.pick("thread-local wrapper routine for ", token),
            "()" | "(anonymous namespace)" => self.put(token),
            _ if token.bytes().any(|byte| matches!(byte, b'(' | b')')) => self.brackets(token),
            _ => self.put(token),
        }
        // What follows `virtual thunk to ` and its like is a name of its own.
        if token.ends_with(" to ") || token.ends_with(" for ") {
            self.start_element();
        }
        Ok(())
    }

    fn put_or_expect(&mut self, llvm: &str, gnu: &str, llvm_expects: Expected) {
        self.pick(llvm, gnu);
        if self.is_llvm() {
            self.expected = llvm_expects;
        }
    }

    pub(super) fn expected_token(&mut self, token: &str) {
        let at = match std::mem::replace(&mut self.expected, Expected::Nothing) {
            Expected::LambdaNumber(parameters) => parameters - "'(".len(),
            Expected::ParameterNumber => self.out.len(),
            Expected::ArgumentsEnd => return self.end_arguments_after_stray(),
            Expected::Nothing | Expected::Unwanted => return,
        };
        // LLVM counts nothing, 0, 1 where GNU counts 1, 2, 3.
        if let Some(number) = token.parse::<u64>().ok().and_then(|n| n.checked_sub(2)) {
            self.edit(at..at, itoa::Buffer::new().format(number).as_bytes());
        }
        self.expected = Expected::Unwanted;
    }

    /// A token such as `sizeof (` or `)(`.
    fn brackets(&mut self, token: &str) {
        for byte in token.bytes() {
            match byte {
                b')' => self.close_parenthesis(),
                _ => self.out.push(byte),
            }
            if byte == b'(' {
                self.list.element.operand = None;
                self.open(Kind::OtherParentheses);
            }
        }
    }
}
