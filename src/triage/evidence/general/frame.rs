//! Reads a frame of a producer that nobody has described.
//!
//! Its function is what remains of the line without the number, the address, the module and the
//! source file. Each of those is a cue; words that are none of them make the line a sentence.

use crate::input::cursor;
use crate::model::address::Image;
use crate::stack::frame::SourceFrame;
use crate::triage::lines::pattern;

/// `#3`, `[3]`, `(3)`, `3:` or `3`, perhaps after tags such as `[bt]`. A `#3` or a
/// `frame 3` may follow anything.
const NUMBER: &str = concat!(
    r"^(?:[\s*=>|-]|\[[a-zA-Z]+\]:?|(?i:frame|at|trace|stack) )*(?:[\[(<] *(?P<a>\d{1,3})[\])>]:?|#? ?(?P<b>\d{1,3})[#>.:)]?)(?:\s+|$)",
    r"|\s(?:#|frame )(?P<c>\d{1,3}):?\s+",
);

/// `a.c:3:4`, `a.c : 3`, `a.c @ 3`, `"a.c", line 3`, `a.c(3)`, `line 3 of a.c` or `3 a.c`.
const LOCATION: &str = concat!(
    r#"(?P<file>(?:[A-Za-z]:|dart:|node:)?[^\s"'`()\[\]<>,:=]*(?:\.[A-Za-z][\w+]{0,7}|/[\w-]+))"?(?::| : | @ |[,:]? ?[Ll]ine:? )(?P<line>\d+)(?::(?P<column>\d+))?\b"#,
    r"|(?P<called>(?:[A-Za-z]:)?[^\s()\[\]<>,:]*(?:[/\\][^\s()/\\]+\.\w+|\.[a-z]{1,3}))\((?P<within>\d+)(?:[,:] ?\d+)?\)",
    r"|(?:line )?\b(?P<before>\d+) +(?:of |in )?(?P<after>[\w/.-]+\.[A-Za-z]\w{0,2}|/[\w/.-]+)$",
    r"|\?\?+:(?:\d+|\?+)|\((?:[Uu]nknown (?:line|Source)|Native Method|native)\)|\(null\):0",
);

/// A shell's complaint, a register, source code behind its number, a command, or a profile's row.
const NO_FRAME: &str =
    r": line \d+: |^\s*\w+(?: [A-Za-z]+){0,2} *[:=] *(?:0x)?\h+$|^\s*\d+ \| |^\s*[+$] [a-z./]|\d% ";

/// What stands in the place of a name or a file that is not known.
const PLACEHOLDER: &str = r"(?i)<?unknown[ _]?(?:function|symbol|module)>?|\([\w -]+ (?:not available|not found)\)|\(null\)|<unknown>|\bbyte\(s\)";

/// Nearly every stack has a line with one of these: an address, an offset or a place in the source.
pub(super) const CUES: &str =
    r"0[xX]\h{4}|\h{8}|\+ ?\d|\.[a-zA-Z]\w*(?::\d|\(\d)|\b[Ll]ine \d|\bat \S+\(";

/// Words that hold a frame together, and the commonest types that a function returns.
const FILLERS: &str = "at in from by for of on line file source object frame function method \
    field local upvalue called raised re-raised primitive operation inlined inline unknown ?? ??? ? \
    n/a characters discriminator pc ip sp fp lr ra address offset module async block void int bool \
    char long unsigned const static virtual auto noexcept";

#[derive(Clone, Default)]
pub(super) struct GuessedFrame {
    pub number: Option<u64>,
    pub pc: Option<u64>,
    pub module: Option<Image>,
    /// From the start of the module.
    pub offset: Option<u64>,
    pub source: SourceFrame,
    /// It has enough cues to be a frame wherever it stands. Others count only among such frames.
    pub is_certain: bool,
    /// Its place in the source is that of the call to it, and so belongs to the next frame.
    pub is_callee: bool,
}

/// What a line has shown so far.
#[derive(Default)]
struct Cues<'a> {
    frame: GuessedFrame,
    has_location: bool,
    has_offset: bool,
    /// It starts with `at` or `from`.
    has_lead: bool,
    addresses: usize,
    /// The likeliest function, and how likely it is.
    name: Option<(u8, &'a str)>,
    /// How many words are left over.
    prose: usize,
}

/// `text` is a line without its prefix. A line that is only a place in the source has no function.
pub(super) fn parse(text: &[u8]) -> Option<GuessedFrame> {
    // The arguments of a numbered frame may go on in the next line.
    let wrapped =
        text.ends_with(b",").then(|| pattern::find(r"^\W*\d+ +0x\h+ [^(]+", text)).flatten();
    let text = wrapped.map_or(text, |head| head.all());
    // Such lines are source code, or a compiler's notes on it.
    if matches!(text.last(), None | Some(b';' | b'{' | b',')) || pattern::is_match(NO_FRAME, text) {
        return None;
    }
    let mut cues = Cues::default();
    cues.frame.is_callee = cursor::contains(text, " called at ");
    let number = pattern::find(NUMBER, text);
    let text = &text[number.as_ref().map_or(0, |number| number.end())..];
    cues.frame.number = number.and_then(|number| number.text(&["a", "b", "c"])?.parse().ok());
    let rest = cues.take_locations(text).replace(" + ", "+").replace(" +0x", "+0x");
    let rest = cursor::owned(&pattern::replace_all(PLACEHOLDER, rest.as_bytes(), b" "));
    let words = split(&rest);
    for (index, word) in words.iter().enumerate() {
        cues.take(word, &words[..index], &words[index + 1..]);
    }
    cues.finish()
}

impl<'a> Cues<'a> {
    /// Gives the text without its places in the source, of which the last is the frame's.
    fn take_locations(&mut self, mut text: &[u8]) -> String {
        let mut rest = String::new();
        while let Some(place) = pattern::find(LOCATION, text) {
            let number =
                |names: &[&str]| place.text(names).and_then(|it| it.parse().ok()).unwrap_or(0);
            self.frame.source = SourceFrame {
                file: place.text(&["file", "called", "after"]).unwrap_or_default(),
                line: number(&["line", "within", "before"]),
                column: number(&["column"]),
                ..SourceFrame::default()
            };
            self.has_location = true;
            rest += &cursor::owned(&text[..place.start()]);
            text = &text[place.end()..];
        }
        rest + &cursor::owned(text)
    }

    fn take(&mut self, word: &Word<'a>, before: &[Word<'_>], after: &[Word<'_>]) {
        if let Some(address) = parse_address(word.text) {
            // The stack pointer comes first, where there is one.
            self.frame.pc =
                Some(address).filter(|_| self.name.is_none()).or(self.frame.pc).or(Some(address));
            self.addresses += 1;
            return;
        }
        // Offsets and sizes may come without `0x`.
        let is_size = word.text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'));
        let is_code =
            word.is_enclosed && word.text.len() == 2 && u8::from_str_radix(word.text, 16).is_ok();
        if self.addresses > 1 && is_size || self.addresses > 0 && is_code {
            return;
        }
        let (mut name, offset) = split_offset(word.text);
        self.has_offset |= offset.is_some();
        // `shop!refund`, and lldb's "shop`refund".
        let qualified = name.split_once(['!', '`']).filter(|(module, name)| {
            (!name.is_empty() || is_path(module))
                && !module.contains([':', '('])
                && !module.starts_with("operator")
        });
        if let Some((module, function)) = qualified {
            self.frame.module = Some(Image::named(module.as_bytes()));
            self.frame.is_certain |= is_path(module) && !function.is_empty();
            name = function;
        }
        let follows =
            |word: &str| before.last().is_some_and(|last| last.text.eq_ignore_ascii_case(word));
        let is_plain = qualified.is_none() && offset.is_none() && !name.contains(['(', ':']);
        // `3 QtCore 0x10c5ddcc8 select + 104`, and `select + 104 in QtCore`.
        let is_after_name = self.name.is_some() && !name.contains("::") && !name.contains('(');
        let is_module = is_plain
            && after.len() > 1
            && !after[0].is_enclosed
            && parse_address(after[0].text).is_some()
            || is_after_name && offset.is_none() && (follows("in") || follows("from"));
        // `in shop (+0x1c2)`.
        let has_own_offset =
            is_plain && after.first().is_some_and(|next| next.text.starts_with("+0x"));
        if FILLERS.split(' ').any(|filler| filler.eq_ignore_ascii_case(name.trim_end_matches(':')))
        {
            self.has_lead |= before.is_empty() && matches!(name, "at" | "from" | "at:");
        } else if has_own_offset && follows("in") && self.name.is_none() {
            self.frame.module = Some(Image::named(name.as_bytes()));
            self.frame.offset = split_offset(after[0].text).1;
        } else if is_path(name) || is_module && !word.is_enclosed {
            if is_path(name) && self.frame.module.is_none() || offset.is_some() {
                (self.frame.module, self.frame.offset) =
                    (Some(Image::named(name.as_bytes())), offset);
            }
            self.prose +=
                usize::from(!is_path(name) && self.frame.number.is_none() && self.name.is_none());
        } else if name.is_empty() && follows_path(before) {
            self.frame.offset = offset;
        } else if name.ends_with(':') && !name.contains('(') || word.is_label {
            self.prose += usize::from(name.len() > 1);
        } else if name.split('(').next().is_some_and(|start| start.contains(char::is_alphabetic))
            || name.starts_with('(')
        {
            self.take_name(name, offset.is_some() || qualified.is_some(), word.is_enclosed);
        }
    }

    fn take_name(&mut self, name: &'a str, is_marked: bool, is_enclosed: bool) {
        let is_mangled = ["_Z", "__Z", "_R", "$s"].iter().any(|start| name.starts_with(start));
        let likelihood = match () {
            () if is_mangled || is_marked => 5,
            () if name.starts_with(|c: char| c.is_ascii_digit()) => return,
            () if is_enclosed => 0,
            () if name.contains('(') => 4,
            () if name.contains("::") => 3,
            () if name.trim_end_matches('.').contains(['.', '_']) => 2,
            () => 1,
        };
        let other = match self.name {
            Some((best, _)) if best >= likelihood => Some(likelihood),
            _ => self.name.replace((likelihood, name)).map(|(other, _)| other),
        };
        self.prose += usize::from(other.is_some_and(|other| other > 0));
    }

    fn finish(self) -> Option<GuessedFrame> {
        let Self { mut frame, has_location, has_offset, has_lead, addresses, name, prose } = self;
        let (has_number, has_module) = (frame.number.is_some(), frame.module.is_some());
        let is_signature =
            name.is_some_and(|(likelihood, name)| likelihood > 2 || has_lead && name.contains('.'));
        let cues = [
            has_number,
            addresses > 0,
            has_location,
            has_module,
            has_offset,
            has_lead,
            is_signature,
        ];
        let count = cues.iter().filter(|&&cue| cue).count();
        let is_frame = match name {
            Some(_) => prose <= [0, 0, 1, 4, 8][count.min(4)] && count > 0,
            None if has_number => (addresses > 0 || has_location || has_offset) && prose <= 2,
            None => prose == 0 && (addresses == 1 || has_location || frame.offset.is_some()),
        };
        frame.is_certain |= addresses > 0 || has_location || has_offset || has_lead && is_signature;
        frame.source.function = name
            .map_or("", |(_, name)| name)
            .trim_end_matches(':')
            .trim_end_matches("()")
            .to_owned();
        if frame.source.function.ends_with("operator") {
            frame.source.function += "()";
        }
        is_frame.then_some(frame)
    }
}

struct Word<'a> {
    text: &'a str,
    /// It stands within brackets or quotes.
    is_enclosed: bool,
    /// It stands before a `=`.
    is_label: bool,
}

/// Splits at spaces and brackets, but leaves a function its parameters and template arguments.
fn split(mut text: &str) -> Vec<Word<'_>> {
    const MOST_WORDS: usize = 64;
    let (mut words, mut depth) = (Vec::new(), 0_usize);
    while let Some(first) = text.chars().next().filter(|_| words.len() < MOST_WORDS) {
        let length = word_length(text);
        if length == 0 {
            depth = (depth + usize::from("([{".contains(first)))
                .saturating_sub(usize::from(")]}".contains(first)));
            text = &text[first.len_utf8()..];
            continue;
        }
        let (word, rest) = text.split_at(length);
        let is_label = rest.trim_start().starts_with('=');
        words.push(Word {
            text: word.trim_start_matches(['`', ':']),
            is_enclosed: depth > 0,
            is_label,
        });
        text = rest;
    }
    words
}

fn word_length(text: &str) -> usize {
    let mut end = 0;
    while let Some(next) = text[end..].chars().next() {
        let (word, rest) = text.split_at(end);
        let group = "([{<".contains(next).then(|| group_length(rest)).flatten();
        let belongs = |&length: &usize| match next {
            // `(anonymous namespace)::f`, `<T as U>::f` and `{lambda()#1}::f`.
            _ if word.is_empty() || word.ends_with("::") => {
                rest[length..].starts_with("::") || !word.is_empty()
            }
            '[' => {
                matches!(word, "-" | "+") || word.ends_with("operator") || rest.starts_with("[abi:")
            }
            // Not `./shop(main+0x12)`.
            '(' => {
                !is_path(word)
                    && split_offset(&rest[1..length - 1]).1.is_none()
                    && parse_address(word).is_none()
            }
            _ => true,
        };
        let is_operator =
            word.trim_end_matches(['<', '>', '=', '|', '-', '!']).ends_with("operator")
                && "<>=|".contains(next);
        match group.filter(belongs) {
            Some(length) if !is_operator => end += length,
            _ if is_operator || next == '>' && word.ends_with('-') && end > 1 => end += 1,
            _ if next.is_whitespace() || "()[]{}<>,;\"'=|@".contains(next) => break,
            _ => end += next.len_utf8(),
        }
    }
    end
}

/// The length of the brackets that `text` starts with, and of what is between them.
fn group_length(text: &str) -> Option<usize> {
    const LONGEST: usize = 4096;
    let open = text.as_bytes()[0];
    let close = if open == b'(' { b')' } else { open + 2 };
    let mut depth = 0;
    let end = text.bytes().take(LONGEST).position(|byte| {
        depth += i32::from(byte == open) - i32::from(byte == close);
        depth == 0
    });
    Some(end? + 1)
}

/// `0x55d4c3`, `$004012AB`, "00007ff6`41a2311b", or eight digits and more.
fn parse_address(word: &str) -> Option<u64> {
    let word = word.trim_end_matches(':');
    let (digits, least) =
        match word.strip_prefix("0x").or(word.strip_prefix("0X")).or(word.strip_prefix('$')) {
            Some(digits) => (digits, 4),
            None if word.contains(|c: char| c.is_ascii_digit()) => (word, 8),
            None => return None,
        };
    u64::from_str_radix(&digits.replace('`', ""), 16).ok().filter(|_| digits.len() >= least)
}

/// Takes `+0x1f`, `+31` or `+0x1f/0x40` off a word.
fn split_offset(word: &str) -> (&str, Option<u64>) {
    let parts = word.rsplit_once('+').and_then(|(name, offset)| {
        let offset = offset.split(['/', ':', '(']).next()?;
        let hex = offset.strip_prefix("0x").map(|digits| u64::from_str_radix(digits, 16));
        // Windows has no decimal offsets.
        let is_windows = [".dll", ".exe", ".DLL"].iter().any(|end| name.ends_with(end));
        let bare =
            || offset.parse().ok().filter(|_| !is_windows).or(u64::from_str_radix(offset, 16).ok());
        Some((name, Some(hex.map_or_else(bare, Result::ok)?)))
    });
    parts.unwrap_or((word, None))
}

fn is_path(word: &str) -> bool {
    const PATH: &str = r"^(?:\.{0,2}/|~/|[A-Za-z]:\\)|^[^(<:]*\.(?i:so(?:\.[\d.]*)?|dll|exe|dylib|wasm|elf|bin|out|node|bundle):?$";
    word.contains(['/', '\\', '.']) && pattern::is_match(PATH, word.as_bytes())
}

fn follows_path(before: &[Word<'_>]) -> bool {
    before.last().is_some_and(|last| is_path(last.text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_function_is_what_remains() {
        for (line, function, file) in [
            ("#2: Gate::admit(int) [0x55e0c2f70b37]", "Gate::admit(int)", ""),
            (" 0  till!cart::Total() const [cart.cc : 58 + 0x4]", "cart::Total", "cart.cc"),
            (
                "   at Shop.Cart.Total(Int32) in C:\\src\\Cart.cs:line 9",
                "Shop.Cart.Total(Int32)",
                "C:\\src\\Cart.cs",
            ),
            ("\tat shop.Cart.total(Cart.java:31)", "shop.Cart.total", "Cart.java"),
            ("till   000000000042471A  total_    212  cart.f90", "total_", "cart.f90"),
            ("größe! at /src/cart.jl:48 [inlined]", "größe!", "/src/cart.jl"),
            ("/src/cart.zig:3:21: 0x11e5475 in total (cart.zig)", "total", "/src/cart.zig"),
            (
                "void (anonymous namespace)::sort<int, a::b>(int*) at ./a.hh:6",
                "(anonymous namespace)::sort<int, a::b>(int*)",
                "./a.hh",
            ),
            (
                "3. Price::operator<(Price) @ 0x1a2b3c in /usr/bin/till",
                "Price::operator<(Price)",
                "",
            ),
            ("  $0000000000401234  TOTAL,  line 12 of cart.pas", "TOTAL", "cart.pas"),
            (
                "[5] bin/till(main+0x14b) [0x55d3f1a2c7d4] (/src/main.cpp:85)",
                "main",
                "/src/main.cpp",
            ),
            (" 2  libc.so.6 + 0x891f5", "", ""),
        ] {
            let source = parse(line.as_bytes()).map(|frame| frame.source).expect(line);
            assert_eq!((&*source.function, &*source.file), (function, file));
        }
    }

    #[test]
    fn a_sentence_or_a_register_is_no_frame() {
        for line in [
            "cart.c:3:4: error: expected a name here",
            "rax = 0x0000000000000000   rdx = 0x0000000000000002",
            "rax 0x0000000000000000  0",
            "0x0c047fff8000: fa fa 00 00 fa fa",
            "1. Open the cart",
        ] {
            assert!(parse(line.as_bytes()).is_none(), "{line}");
        }
    }
}
