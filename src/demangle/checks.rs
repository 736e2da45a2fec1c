//! What the tests and the fuzzer assert of any name.

use bstr::ByteSlice;

use super::limits::DEMANGLED_LENGTH;
use super::{Demangler, Spelling, itanium, second_reader, shorten};

const SPELLINGS: [Spelling; 4] =
    [Spelling::Llvm, Spelling::Gnu, Spelling::Readable, Spelling::Short];

fn text(spelling: Spelling, before: &[u8], name: &[u8]) -> Vec<u8> {
    let mut out = before.to_vec();
    Demangler::new(spelling).with_long_names(true).write(name, &mut out);
    assert!(out.starts_with(before), "earlier output was changed");
    out.split_off(before.len())
}

/// Its text is bounded. It does not depend on earlier names or output, nor on the copying of text
/// that has been printed before.
pub(crate) fn check_name(name: &[u8]) {
    for spelling in SPELLINGS {
        let first = text(spelling, b"", name);
        // Each dot of a suffix may become ` [clone .]`.
        assert!(first.len() <= DEMANGLED_LENGTH + 10 * name.len());
        assert_eq!(
            text(spelling, b"", b"_Z1fIiEvT_S0_").starts_with(b"f"),
            spelling == Spelling::Short
        );
        assert_eq!(text(spelling, b"a<b>", name).as_bstr(), first.as_bstr());
        // Without copying it takes more steps, and may run out of them.
        let plain = itanium::without_copying(|| text(spelling, b"", name));
        assert!(plain == first || plain == name, "{:?}", [plain.as_bstr(), first.as_bstr()]);
        shorten(&first.to_str_lossy());
    }
}

/// Makes a well-formed name, steered by `choices`. Our reader and the second must agree on it.
pub(crate) fn check_against_second_reader(choices: &[u8]) {
    let mut maker = NameMaker { choices: choices.iter(), name: "_Z".to_owned() };
    maker.function();
    let (name, mut ours) = (maker.name.as_bytes(), Vec::new());
    let is_read = itanium::write(Spelling::Gnu, &name[2..], &mut ours).is_ok();
    let theirs = second_reader::read(name, 256).map(|text| text.replace(' ', ""));
    assert_eq!(is_read.then(|| ours.to_str_lossy().replace(' ', "")), theirs, "{}", maker.name);
}

/// It keeps to the part of the grammar that the second reader prints as GNU does.
struct NameMaker<'a> {
    choices: std::slice::Iter<'a, u8>,
    name: String,
}

impl NameMaker<'_> {
    const DEEPEST: usize = 4;

    fn choose(&mut self, count: usize) -> usize {
        usize::from(self.choices.next().copied().unwrap_or(0)) % count
    }

    /// Writes one of `codes`, and gives it.
    fn one_of(&mut self, codes: &[&'static str]) -> &'static str {
        let code = codes[self.choose(codes.len())];
        self.name += code;
        code
    }

    fn function(&mut self) {
        self.one_of(&["N", "NK"]);
        self.scopes(0);
        let name = self.one_of(&["3run", "pl", "cl", "aS", "3getB2v1", "3putIlcE"]);
        self.name += if name.ends_with('E') { "ET0_RT_" } else { "E" };
        for _ in 0..=self.choose(4) {
            self.one_of(&["", "R", "RK", "O", "P", "PK"]);
            self.type_(0);
        }
        // A substitution may be out of range, and then neither may read the name.
        self.one_of(&["", "S_", "S0_", "S1_", "S2_", "S3_", "S5_", "S8_", "SA_", "SG_"]);
    }

    fn scopes(&mut self, depth: usize) {
        self.one_of(&["", "St"]);
        for _ in 0..=self.choose(3) {
            self.one_of(&["1a", "4Cart", "11LongerName_"]);
            if depth < Self::DEEPEST && self.choose(3) == 1 {
                self.arguments(depth + 1);
            }
        }
    }

    fn arguments(&mut self, depth: usize) {
        self.name += "I";
        for _ in 0..=self.choose(3) {
            if matches!(self.one_of(&["", "P", "PK", "Li7E", "Lin1E", "Lb1E"]), "" | "P" | "PK") {
                self.type_(depth);
            }
        }
        self.name += "E";
    }

    fn type_(&mut self, depth: usize) {
        match self.one_of(&["i", "m", "d", "b", "Ds", "4Till", "N", "3Box", "St6vector", "Sa"]) {
            "N" => {
                self.scopes(depth);
                self.name += "4ItemE";
            }
            "3Box" | "St6vector" | "Sa" if depth < Self::DEEPEST => self.arguments(depth + 1),
            "3Box" | "St6vector" | "Sa" => self.name += "IcE",
            _ => {}
        }
    }
}
