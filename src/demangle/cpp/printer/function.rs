//! Return types, parameter lists, and the text that the crate puts in the wrong place.
//!
//! The crate prints a pending `&`, `const` or parameter list after the first qualified name that
//! ends. If that name is only the start of a longer one, the result is `a::b&::c` or
//! `a::b(int)::f`. Such *stray* text is moved once the longer name has ended.

use std::ops::Range;

use cpp_demangle::DemangleNodeType;

use super::{Kind, Printer};

impl Printer<'_> {
    /// The token `::`.
    #[inline]
    pub(super) fn scope(&mut self) {
        let element = &self.list.element;
        if element.name_end != 0 || !element.parameters.is_empty() || element.stray_depth != 0 {
            self.scope_after_whole_name();
        }
        self.put("::");
    }

    fn scope_after_whole_name(&mut self) {
        let depth = self.nodes.len();
        let in_name = depth > self.list.depth
            && self.nodes.last() != Some(&DemangleNodeType::UnqualifiedName);
        let element = &mut self.list.element;
        let name_end = std::mem::take(&mut element.name_end);
        let return_type = std::mem::take(&mut element.return_type);
        element.parameters = 0..0;
        if element.stray_depth == depth {
            // It was the parameter list of the function around a local name.
            (element.stray, element.stray_depth) = (0..0, 0);
        }
        if in_name && name_end != 0 && name_end < self.out.len() {
            (element.stray, element.stray_depth) = (name_end..self.out.len(), depth);
        } else if !return_type.is_empty() && !self.is_llvm() {
            // GNU gives the function around a local name no return type.
            self.edit(return_type, b"");
        }
    }

    #[inline]
    pub(super) fn end_qualified_name(&mut self) {
        self.list.element.name_end = self.out.len();
        if self.list.element.stray_depth > self.nodes.len() {
            self.move_stray();
        } else if !self.lambda_stray.is_empty() && self.lambda_stray_list == self.outer.len() {
            let start = self.out.len();
            self.out.append(&mut self.lambda_stray);
            self.end_parameters(start);
        }
    }

    #[cold]
    fn move_stray(&mut self) {
        let stray = std::mem::take(&mut self.list.element.stray);
        self.list.element.stray_depth = 0;
        let start = self.move_to_end(stray.clone());
        let element = &mut self.list.element;
        element.name_end = start;
        if element.arguments.start >= stray.end {
            let Range { start, end } = element.arguments;
            element.arguments = start - stray.len()..end - stray.len();
        }
        if self.out[start] == b'(' {
            self.end_parameters(start);
        }
    }

    /// Template arguments begin. Stray text before them must wait for their end.
    pub(super) fn note_stray_before_arguments(&mut self) {
        let element = &mut self.list.element;
        if element.name_end != 0 && element.name_end + 1 < self.out.len() {
            element.stray = element.name_end..self.out.len() - 1;
        }
    }

    pub(super) fn end_arguments_after_stray(&mut self) {
        self.put(">");
        self.move_stray();
    }

    /// The token `::*`.
    pub(super) fn member_pointer(&mut self) {
        // The gap of `int Class::*` follows no return type.
        self.take_return_type();
        let name_end = std::mem::take(&mut self.list.element.name_end);
        self.list.element.parameters = 0..0;
        let at = if name_end == 0 { self.out.len() } else { name_end };
        self.edit(at..at, b"::*");
    }

    /// Gives the new start of the text.
    fn move_to_end(&mut self, range: Range<usize>) -> usize {
        self.packs.retain_mut(|pack| pack.follow(&range, 0));
        self.out[range.start..].rotate_left(range.len());
        self.out.len() - range.len()
    }

    /// The parameter list that begins at `start` has just ended.
    pub(super) fn end_parameters(&mut self, start: usize) {
        let may_be_stray = self.nodes.len() > self.list.depth;
        let element = &mut self.list.element;
        element.parameters = start..self.out.len();
        if element.arguments.end != start || may_be_stray {
            return;
        }
        let in_constructor = std::mem::take(&mut element.in_constructor);
        let return_type = self.take_return_type();
        if !in_constructor || return_type.is_empty() {
            self.list.element.return_type = return_type;
            return;
        }
        // The crate took a constructor's first parameter for a return type.
        let mut first = self.out[return_type.start..return_type.end - 1].to_vec();
        let is_only = self.out.len() == start + "()".len();
        if first == b"void" {
            first.clear();
        } else if !(is_only || (first.is_empty() && self.is_llvm())) {
            first.extend_from_slice(b", ");
        }
        self.edit(start + 1..start + 1, &first);
        self.edit(return_type.clone(), b"");
        let element = &mut self.list.element;
        element.parameters = start - return_type.len()..self.out.len();
        element.name_end = 0;
    }

    /// Takes the last gap of this element, and gives the text from the gap before it.
    pub(super) fn take_return_type(&mut self) -> Range<usize> {
        if self.gaps.len() <= self.list.gaps {
            return 0..0;
        }
        let end = self.gaps.pop().unwrap_or_default();
        let start = self.type_start();
        // The `&` of a function's address is no part of its return type.
        start + usize::from(self.out[start] == b'&')..end
    }

    /// Where the type that is being printed began.
    pub(super) fn type_start(&self) -> usize {
        let gap = self.gaps.get(self.list.gaps..).and_then(<[_]>::last);
        gap.copied().unwrap_or(self.list.element.start)
    }

    /// The element is a function's type or address, or a stray parameter list ends it.
    pub(super) fn end_element_with_parameters(&mut self) {
        let parameters = std::mem::take(&mut self.list.element.parameters);
        let element = self.list.element.clone();
        if self.list.kind == Kind::LambdaParameters {
            // They are those of the lambda's own `operator()`, if that is being printed.
            self.lambda_stray = self.out.drain(parameters).collect();
            self.lambda_stray_list = self.outer.len() - 1;
        } else if !self.text().starts_with(b"&") {
            if element.name_end == parameters.start && element.return_type.is_empty() {
                self.edit(parameters.start..parameters.start, b" ");
            }
        } else if !self.is_llvm() {
            let is_plain = element.name_end == parameters.start
                && parameters.end == self.out.len()
                && element.return_type.is_empty();
            if is_plain {
                self.out.truncate(parameters.start);
            } else {
                self.edit(element.start + 1..element.start + 1, b"(");
                self.put(")");
            }
        }
    }

    /// The crate writes `void &&(int)` for `void (int) &&`.
    pub(super) fn move_reference_qualifier(&mut self, parameters: usize) {
        let before = &self.out[self.list.element.start.min(parameters)..parameters];
        if let Some(qualifier) = [" &&", " &"].iter().find(|q| before.ends_with(q.as_bytes())) {
            self.edit(parameters + 1 - qualifier.len()..parameters, b"");
            self.put(qualifier);
        }
    }
}
