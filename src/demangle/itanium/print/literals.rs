//! Numbers and strings.

use std::io::Write;

use super::{ItaniumPrinter, Printed};
use crate::demangle::itanium::Refusal;
use crate::demangle::itanium::tree::{Lexeme, NameNode, NodeId, NodeList};

/// The suffix of an integer type that has one.
fn find_suffix(code: u8) -> Option<&'static str> {
    Some(match code {
        b'i' => "",
        b'j' => "u",
        b'l' => "l",
        b'm' => "ul",
        b'x' => "ll",
        b'y' => "ull",
        _ => return None,
    })
}

impl ItaniumPrinter<'_> {
    pub(super) fn literal(&mut self, of_type: NodeId, value: Lexeme) -> Printed {
        let digits = &self.input[value.range()];
        match (self.tree[of_type], digits) {
            (NameNode::NullPointerType, _) if !self.is_gnu() => return self.end("nullptr"),
            (NameNode::NullPointerType, []) => return self.node(of_type),
            (NameNode::Array { .. }, []) => {
                self.text("\"<").node(of_type)?;
                return self.end(">\"");
            }
            (_, []) => return self.enclosed(of_type),
            (NameNode::Builtin(b'b', _), b"0") => return self.end("false"),
            (NameNode::Builtin(b'b', _), b"1") => return self.end("true"),
            (NameNode::Builtin(code @ (b'f' | b'd' | b'e' | b'g'), _), _) => {
                if let Some(text) = hexadecimal_float(code, digits).filter(|_| !self.is_gnu()) {
                    return self.end(&text);
                }
                self.enclosed(of_type)?;
                return self.text("[").lexeme(value).end("]");
            }
            (NameNode::Builtin(code, _), _) => {
                if let Some(suffix) = find_suffix(code) {
                    return self.signed(value).end(suffix);
                }
            }
            _ => {}
        }
        self.enclosed(of_type)?;
        self.signed(value).end("")
    }

    /// A `<number>`, in which `n` is the minus sign. A missing one is 0.
    pub(super) fn signed(&mut self, number: Lexeme) -> &mut Self {
        match self.input[number.range()] {
            [] => self.text("0"),
            [b'n', ..] => self.text("-").lexeme(Lexeme { start: number.start + 1, ..number }),
            _ => self.lexeme(number),
        }
    }

    /// Writes an array of `char` as a string, as LLVM does. Gives false for any other array.
    pub(super) fn string(&mut self, of_type: NodeId, elements: NodeList) -> Result<bool, Refusal> {
        let tree = self.tree;
        let NameNode::Array { element, .. } = tree[of_type] else { return Ok(false) };
        if !matches!(tree[element], NameNode::Builtin(b'c', _)) {
            return Ok(false);
        }
        let start = self.out.len();
        self.text("\"");
        let mut after_number = false;
        for &element in &tree[elements] {
            self.step()?;
            let byte = match tree[element] {
                NameNode::Literal { value, .. } if value.range().len() <= 3 => {
                    str::from_utf8(&self.input[value.range()]).ok().and_then(|n| n.parse().ok())
                }
                _ => None,
            };
            let Some(byte) = byte else {
                self.take_back(start);
                return Ok(false);
            };
            // A digit would prolong the escape before it.
            if after_number && u8::is_ascii_hexdigit(&byte) {
                self.text("\"\"");
            }
            after_number = matches!(byte, 0..7 | 14..32 | 127);
            match byte {
                7..14 => self.out.extend([b'\\', b"abtnvfr"[usize::from(byte - 7)]]),
                b'"' | b'\\' => self.out.extend([b'\\', byte]),
                0..7 => self.out.extend([b'\\', b'0' + byte]),
                _ if after_number => _ = write!(self.out, "\\x{byte:X}"),
                _ => self.out.push(byte),
            }
        }
        self.text("\"");
        Ok(true)
    }
}

/// As C's `%a` writes it, with the type's suffix. `digits` are the value's bits.
fn hexadecimal_float(code: u8, digits: &[u8]) -> Option<String> {
    let bits = u128::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    let of_double = |bits: u64| {
        let (exponent, fraction) = ((bits >> 52) as i32 & 0x7ff, bits & ((1 << 52) - 1));
        let significand = (u64::from(exponent != 0) << 52) | fraction;
        let special = (exponent == 0x7ff).then_some(fraction == 0);
        (bits >> 63 == 1, special, format!("{significand:014x}"), exponent.max(1) - 1023)
    };
    let ((is_negative, is_infinite, significand, exponent), suffix) = match (code, digits.len()) {
        (b'f', 8) => (of_double(f64::from(f32::from_bits(bits as u32)).to_bits()), "f"),
        (b'd', 16) => (of_double(bits as u64), ""),
        // The x87 format stores its leading bit, and four bits stand before the point.
        (b'e', 20) => {
            let (exponent, significand) = ((bits >> 64) as i32 & 0x7fff, bits as u64);
            let special = (exponent == 0x7fff).then_some(significand << 1 == 0);
            (
                (bits >> 79 == 1, special, format!("{significand:016x}"), exponent.max(1) - 16386),
                "L",
            )
        }
        _ => return None,
    };
    let (whole, fraction) = significand.split_at(1);
    let magnitude = match (is_infinite, whole, fraction.trim_end_matches('0')) {
        (Some(true), ..) => "inf".to_owned(),
        (Some(false), ..) => "nan".to_owned(),
        (None, "0", "") => "0x0p+0".to_owned(),
        (None, _, "") => format!("0x{whole}p{exponent:+}"),
        (None, _, fraction) => format!("0x{whole}.{fraction}p{exponent:+}"),
    };
    Some(format!("{}{magnitude}{suffix}", if is_negative { "-" } else { "" }))
}
