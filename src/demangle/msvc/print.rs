//! Writes the parts of a name as text.

use std::fmt::Write;

use super::codes::ANONYMOUS;
use super::tree::{CONST, FunctionType, NamePart, PartId, RESTRICT, UNALIGNED, VOLATILE};
use crate::demangle::Spelling;
use crate::demangle::limits::{DEMANGLED_LENGTH, NAME_NESTING, PRINTING_STEPS};

/// How much is said of a function. llvm-symbolizer asks for the least, but some parts of a name
/// have more all the same.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verbosity {
    /// No access, return type or calling convention.
    Least,
    NoConvention,
    All,
}

struct MsvcPrinter<'a> {
    parts: &'a [NamePart<'a>],
    spelling: Spelling,
    text: String,
    steps: u32,
    depth: u32,
}

pub(super) fn print(spelling: Spelling, parts: &[NamePart<'_>], root: PartId) -> Option<String> {
    let text = String::with_capacity(8 * parts.len());
    let mut printer = MsvcPrinter { parts, spelling, text, steps: 0, depth: 0 };
    printer.part(root, Verbosity::Least)?;
    Some(printer.text).filter(|text| text.len() <= DEMANGLED_LENGTH)
}

impl MsvcPrinter<'_> {
    fn push(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }

    fn end(&mut self, text: &str) -> Option<()> {
        self.push(text);
        Some(())
    }

    /// Keeps a word apart from what follows.
    fn gap(&mut self) -> &mut Self {
        let is_needed = self.text.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '>');
        self.push(if is_needed { " " } else { "" })
    }

    fn deeper(&mut self, write: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        (self.steps, self.depth) = (self.steps + 1, self.depth + 1);
        let is_within = self.steps <= PRINTING_STEPS && self.text.len() <= DEMANGLED_LENGTH;
        (is_within && self.depth <= 3 * NAME_NESTING).then(|| write(self))??;
        self.depth -= 1;
        Some(())
    }

    fn part(&mut self, id: PartId, verbosity: Verbosity) -> Option<()> {
        self.before_name(id, verbosity)?;
        self.after_name(id, verbosity)
    }

    fn joined(&mut self, parts: &[PartId], separator: &str, verbosity: Verbosity) -> Option<()> {
        for (position, &part) in parts.iter().enumerate() {
            self.push(if position > 0 { separator } else { "" }).part(part, verbosity)?;
        }
        Some(())
    }

    /// All of a part, but for what a type has after the name that it declares.
    fn before_name(&mut self, id: PartId, verbosity: Verbosity) -> Option<()> {
        let (parts, is_short) = (self.parts, self.spelling == Spelling::Short);
        self.deeper(|this| match parts[id] {
            NamePart::Text(ref text) => this.end(text),
            NamePart::Joined(ref parts, separator) => this.joined(parts, separator, verbosity),
            NamePart::Template { name, .. } | NamePart::Declaration { name, .. } if is_short => {
                this.part(name, verbosity)
            }
            NamePart::Block { function, .. } if is_short => this.part(function, verbosity),
            NamePart::Template { name, ref arguments } => {
                this.part(name, verbosity)?;
                this.push("<").joined(arguments, ", ", verbosity)?;
                this.end(">")
            }
            NamePart::Repeated(template) => this.part(template, Verbosity::All),
            NamePart::RepeatedAnonymous(key) => {
                this.end(if this.spelling.is_imitation() { key } else { ANONYMOUS })
            }
            NamePart::Block { function, number } => {
                this.push("`").part(function, Verbosity::All)?;
                write!(this.text, "'::`{number}'").ok()
            }
            NamePart::Plain(inner, qualifiers)
            | NamePart::Array { element: inner, qualifiers, .. } => {
                this.before_name(inner, verbosity)?;
                this.qualifiers(qualifiers & !UNALIGNED, " ").end("")
            }
            NamePart::Pointer { target, class, symbol, qualifiers } => {
                this.pointer(target, class, qualifiers, verbosity)?;
                this.push(symbol).qualifiers(qualifiers & !UNALIGNED, "").end("")
            }
            NamePart::Function(ref function) => this.before_function(function, verbosity),
            NamePart::Declaration { name, of_type, ref access, is_thunk } => {
                this.push(if is_thunk { "[thunk]: " } else { "" });
                this.push(if verbosity == Verbosity::Least { "" } else { access });
                let start = this.text.len();
                this.before_name(of_type, verbosity)?;
                if this.text.len() > start {
                    this.gap();
                }
                this.part(name, verbosity)?;
                match &parts[of_type] {
                    NamePart::Function(function) => this.after_function(function, verbosity, false),
                    _ => this.after_name(of_type, verbosity),
                }
            }
        })
    }

    fn after_name(&mut self, id: PartId, verbosity: Verbosity) -> Option<()> {
        let parts = self.parts;
        match parts[id] {
            NamePart::Pointer { target, .. } => self.deeper(|this| match &parts[target] {
                // LLVM leaves the return type of a function pointer open. People get it closed.
                NamePart::Function(function) => {
                    let closes = !this.spelling.is_imitation();
                    this.push(")").after_function(function, verbosity, closes)
                }
                NamePart::Array { .. } => this.push(")").after_name(target, verbosity),
                _ => this.after_name(target, verbosity),
            }),
            NamePart::Array { element, ref sizes, .. } => self.deeper(|this| {
                for &size in sizes {
                    let mut digits = itoa::Buffer::new();
                    this.push("[").push(if size > 0 { digits.format(size) } else { "" }).push("]");
                }
                this.after_name(element, verbosity)
            }),
            NamePart::Function(ref function) => {
                self.deeper(|this| this.after_function(function, verbosity, false))
            }
            _ => Some(()),
        }
    }

    /// What stands before a pointer's `*`.
    fn pointer(
        &mut self,
        target: PartId,
        class: Option<PartId>,
        qualifiers: u8,
        verbosity: Verbosity,
    ) -> Option<()> {
        let parts = self.parts;
        let is_function = matches!(parts[target], NamePart::Function(_));
        self.before_name(target, if is_function { Verbosity::NoConvention } else { verbosity })?;
        self.gap().push(if qualifiers & UNALIGNED != 0 { "__unaligned " } else { "" });
        match &parts[target] {
            NamePart::Function(function) => self.push("(").push(function.convention).push(" "),
            NamePart::Array { .. } => self.push("("),
            _ => self,
        };
        class.map_or(Some(()), |class| self.part(class, verbosity).and_then(|()| self.end("::")))
    }

    fn before_function(&mut self, function: &FunctionType, verbosity: Verbosity) -> Option<()> {
        if let Some(result) = function.result.filter(|_| verbosity != Verbosity::Least) {
            self.before_name(result, verbosity)?;
            self.push(" ");
        }
        self.end(if verbosity == Verbosity::All { function.convention } else { "" })
    }

    fn after_function(
        &mut self,
        function: &FunctionType,
        verbosity: Verbosity,
        closes: bool,
    ) -> Option<()> {
        if let Some(parameters) = &function.parameters {
            self.push("(").joined(parameters, ", ", verbosity)?;
            self.push(")");
        }
        self.qualifiers(function.qualifiers, " ");
        self.push(if function.is_noexcept { " noexcept" } else { "" }).push(function.reference);
        let result = function.result.filter(|_| closes || verbosity != Verbosity::Least);
        result.map_or(Some(()), |result| self.after_name(result, verbosity))
    }

    /// `separator` comes before the first, and a space before the others.
    fn qualifiers(&mut self, qualifiers: u8, mut separator: &str) -> &mut Self {
        let words = [
            (CONST, "const"),
            (VOLATILE, "volatile"),
            (RESTRICT, "__restrict"),
            (UNALIGNED, "__unaligned"),
        ];
        for (_, word) in words.into_iter().filter(|(qualifier, _)| qualifiers & qualifier != 0) {
            self.push(separator).push(word);
            separator = " ";
        }
        self
    }
}
