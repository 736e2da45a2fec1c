//! Names, and the types that are written like names.

use super::declarators::DeclaredName;
use super::{ItaniumPrinter, Printed};
use crate::demangle::itanium::tree::{NameNode, NodeId, NodeList};

/// An abbreviation's class template, and its short name if it stands for an instance of that.
fn abbreviated(letter: u8) -> (&'static str, Option<&'static str>) {
    match letter {
        b'a' => ("allocator", None),
        b'b' => ("basic_string", None),
        b's' => ("basic_string", Some("string")),
        b'i' => ("basic_istream", Some("istream")),
        b'o' => ("basic_ostream", Some("ostream")),
        _ => ("basic_iostream", Some("iostream")),
    }
}

impl ItaniumPrinter<'_> {
    /// Kept out of [`Self::node`], whose stack frame is repeated for each level of nesting.
    #[inline(never)]
    pub(super) fn other_node(&mut self, id: NodeId) -> Printed {
        match self.tree[id] {
            NameNode::Word(text) => self.end(text),
            NameNode::Nested { scope, name } => {
                self.node(scope)?;
                self.text("::").node(name)
            }
            NameNode::Parameter { .. } => self.parameter(id),
            NameNode::Pack(members) => {
                // Whether its last separator was taken back shows in what follows.
                self.context_uses += u32::from(self.is_gnu());
                self.list(members)
            }
            NameNode::Abbreviation { letter, is_full } => self.abbreviation(letter, is_full),
            NameNode::Encoding { .. } => self.encoding(id, true),
            NameNode::Local { function, entity, default_argument } => {
                self.local_name(function, entity, default_argument)
            }
            NameNode::Structor { class, is_destructor } => self.structor(class, is_destructor),
            NameNode::OperatorName(operator) => {
                let is_word = operator.symbol.starts_with(char::is_alphabetic);
                self.text(if is_word { "operator " } else { "operator" }).end(operator.symbol)
            }
            NameNode::Closure { head, parameters, constraint, number } => {
                self.closure(head, parameters, constraint, number)
            }
            NameNode::Expansion(pattern) => self.expansion(pattern),
            NameNode::Declared(argument) => self.node(argument),
            NameNode::Literal { of_type, value } => self.literal(of_type, value),
            _ => self.rare_node(id),
        }
    }

    #[inline(never)]
    fn rare_node(&mut self, id: NodeId) -> Printed {
        match self.tree[id] {
            NameNode::Tagged { name, .. }
            | NameNode::Attached { name, .. }
            | NameNode::Friend(name)
                if self.is_short() =>
            {
                self.node(name)
            }
            NameNode::Tagged { name, tag } => {
                self.node(name)?;
                self.text("[abi:").lexeme(tag).end("]")
            }
            NameNode::Module { parent, name, is_partition } => {
                if let Some(parent) = parent {
                    self.node(parent)?;
                }
                let separator = if parent.is_some() { "." } else { "" };
                self.text(if is_partition { ":" } else { separator }).lexeme(name).end("")
            }
            NameNode::Attached { name, module } => {
                self.node(name)?;
                self.text("@").node(module)
            }
            NameNode::Friend(name) => {
                self.either("friend ", "").node(name)?;
                self.either("", "[friend]").end("")
            }
            NameNode::Conversion(to) => self.conversion(to),
            NameNode::Unnamed { number } if self.is_gnu() => {
                self.text("{unnamed type#").number(number + 1).end("}")
            }
            NameNode::Unnamed { number } => self.text("'unnamed").ordinal(number).end("'"),
            NameNode::StructuredBinding(names) => self.between(b"[]", |this| this.list(names)),
            NameNode::ConstructionVtable { complete, base } => {
                self.text("construction vtable for ").node(base)?;
                self.text("-in-").node(complete)
            }
            NameNode::Temporary { name, number } if self.is_gnu() => {
                self.text("reference temporary #").number(number).text(" for ").node(name)
            }
            NameNode::Temporary { name, .. } => self.text("reference temporary for ").node(name),
            NameNode::Prefixed(text, inner) => self.text(text).node(inner),
            NameNode::Suffixed(inner, text) => {
                self.node(inner)?;
                self.end(text)
            }
            NameNode::Applied(word, inner) => self.text(word).enclosed(inner),
            NameNode::VendorQualified { .. } if self.is_gnu() => self.declaration(id, None),
            NameNode::VendorQualified { inner, qualifier } => {
                self.vendor_qualified(id, inner, qualifier)
            }
            NameNode::NullPointerType => self.either("std::nullptr_t", "decltype(nullptr)").end(""),
            NameNode::SizedFloat(size) => self.text("_Float").lexeme(size).end(""),
            NameNode::Vector { element, size } => {
                self.node(element)?;
                self.either(" vector[", " __vector(");
                size.map_or(Ok(()), |size| self.node(size))?;
                self.either("]", ")").end("")
            }
            NameNode::Decltype(inner) => self.either("decltype", "decltype ").enclosed(inner),
            NameNode::Auto => self.end("auto"),
            NameNode::Invented { kind, number } => self.invented_name(kind).ordinal(number).end(""),
            _ => self.expression(id),
        }
    }

    fn abbreviation(&mut self, letter: u8, is_full: bool) -> Printed {
        self.text("std::");
        match abbreviated(letter) {
            (_, Some(short)) if !is_full => self.end(short),
            (template, Some(_)) if !self.is_short() => {
                self.text(template).text("<char, std::char_traits<char>");
                self.text(if letter == b's' { ", std::allocator<char>" } else { "" });
                self.either(">", " >").end("")
            }
            (template, _) => self.end(template),
        }
    }

    fn local_name(&mut self, function: NodeId, entity: NodeId, default_argument: u32) -> Printed {
        match self.tree[function] {
            // GNU leaves the return type out, where it could pass for the entity's.
            NameNode::Encoding { .. } if self.is_gnu() => self.encoding(function, false)?,
            _ => self.node(function)?,
        }
        if default_argument > 0 && self.is_gnu() {
            self.text("::{default arg#").number(default_argument).text("}");
        }
        self.text("::").node(entity)
    }

    /// A class without a name has a constructor without one.
    fn structor(&mut self, mut class: Option<NodeId>, is_destructor: bool) -> Printed {
        self.text(if is_destructor { "~" } else { "" });
        while let Some(id) = class {
            self.step()?;
            class = match self.tree[id] {
                NameNode::Nested { name, .. }
                | NameNode::Template { name, .. }
                | NameNode::Tagged { name, .. }
                | NameNode::Attached { name, .. } => Some(name),
                NameNode::NestedIdentifier { name, .. } | NameNode::Standard(name) => {
                    return self.lexeme(name).end("");
                }
                NameNode::Identifier(_) | NameNode::FixedName(_) => return self.node(id),
                NameNode::Abbreviation { letter, .. } => return self.end(abbreviated(letter).0),
                _ if self.spelling.is_imitation() => None,
                NameNode::Local { entity, .. } => Some(entity),
                _ => return self.node(id),
            };
        }
        Ok(())
    }

    fn closure(
        &mut self,
        head: Option<NodeId>,
        parameters: NodeList,
        constraint: Option<NodeId>,
        number: u32,
    ) -> Printed {
        if self.is_gnu() {
            self.text("{lambda").lambda_signature(head, parameters, constraint)?;
            return self.text("#").number(number + 1).end("}");
        }
        self.text("'lambda").ordinal(number).text("'");
        if self.is_short() { Ok(()) } else { self.lambda_signature(head, parameters, constraint) }
    }

    /// A function, with its return type if it has one and `shows_result`.
    pub(super) fn encoding(&mut self, id: NodeId, shows_result: bool) -> Printed {
        let NameNode::Encoding { name, function, enable_if, constraint } = self.tree[id] else {
            return self.node(id);
        };
        if self.is_short() {
            return self.node(name);
        }
        let template = self.find_own_template(name);
        let outer = self.scope;
        if let Some((arguments, _)) = template {
            self.enter_scope(arguments);
        }
        // For people the return type stands whole in front, even if C++ wraps it around the name.
        let wraps = self.spelling.is_imitation();
        if let NameNode::Function { result: Some(result), .. } = self.tree[function]
            && !wraps
        {
            self.node(result)?;
            self.text(" ");
        }
        let declared = DeclaredName { name, scope: outer, shows_result: shows_result && wraps };
        self.declaration(function, Some(declared))?;
        if !enable_if.is_empty() {
            self.text(" [enable_if:").list(enable_if)?;
            self.text("]");
        }
        self.requires_clause(constraint)?;
        // Only GNU shows the clause that follows `template <...>`.
        if let Some((_, constraint)) = template.filter(|_| self.is_gnu()) {
            self.requires_clause(constraint)?;
        }
        self.scope = outer;
        Ok(())
    }

    /// The arguments and constraint of the function called `name`, if it is a template.
    fn find_own_template(&self, mut name: NodeId) -> Option<(NodeList, Option<NodeId>)> {
        loop {
            match self.tree[name] {
                NameNode::Local { entity, .. } => name = entity,
                NameNode::Template { arguments, constraint, .. } => {
                    return Some((arguments, constraint));
                }
                _ => return None,
            }
        }
    }
}
