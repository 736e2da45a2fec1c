//! How many functions keep a frame pointer, judged by the unwind tables.
//!
//! Functions without a stack frame are left out. Compilers give them no frame pointer even when
//! asked to keep one, and they leave their caller's alone.

use gimli::{
    AArch64, BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, RegisterRule,
    RunTimeEndian, UnwindContext, UnwindSection, UnwindTableRow, Vendor, X86_64,
};
use object::Architecture;

use super::compact_unwind::{self, Prologue};
use crate::binary::{Binary, Section, SectionKind};
use crate::model::error::{Cause, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Census {
    /// The functions that have a stack frame.
    pub functions: u64,
    pub keeping: u64,
}

fn is_arm(binary: &Binary) -> bool {
    matches!(binary.architecture, Architecture::Aarch64 | Architecture::Aarch64_Ilp32)
}

pub(super) fn is_examined(binary: &Binary) -> bool {
    is_arm(binary) || matches!(binary.architecture, Architecture::X86_64 | Architecture::X86_64_X32)
}

impl Census {
    /// Fails with the reason why the file does not tell.
    pub fn take(
        binary: &Binary,
        debug_frame: impl FnOnce() -> Result<bytes::Bytes>,
    ) -> Result<Self> {
        if !is_examined(binary) {
            return Err(Cause::Unsuitable("only x86-64 and AArch64 are examined".into()));
        }
        let is_arm = is_arm(binary);
        let mut census = Self::default();
        if let Some(table) = binary.find_stored("__unwind_info") {
            compact_unwind::for_each(table.bytes(), is_arm, |prologue| census.count(prologue))?;
        }
        let vendor = if is_arm { Vendor::AArch64 } else { Vendor::Default };
        let tables = binary.find_stored(".eh_frame").or_else(|| binary.find_stored("__eh_frame"));
        if let Some(tables) = tables {
            let mut section = EhFrame::new(tables.bytes(), binary.endian);
            section.set_address_size(binary.address_size);
            section.set_vendor(vendor);
            census.count_section(&section, is_arm)?;
        }
        // Code built without run-time tables, such as a kernel's, has them in its debug data.
        if census.functions == 0 {
            let tables = debug_frame()?;
            let mut section = DebugFrame::new(&tables, binary.endian);
            section.set_address_size(binary.address_size);
            section.set_vendor(vendor);
            census.count_section(&section, is_arm)?;
        }
        let is_hollow = |section: &Section| {
            section.kind == SectionKind::Code && section.size > 0 && section.file_range.is_empty()
        };
        match census.functions {
            0 if binary.sections.iter().any(is_hollow) => Err(Cause::Unsuitable(
                "this is a debug file, and the unwind tables are in the program".into(),
            )),
            0 => Err(Cause::Unsuitable(
                "no unwind table describes a function with a stack frame".into(),
            )),
            _ => Ok(census),
        }
    }

    pub fn share(self) -> f64 {
        self.keeping as f64 / self.functions as f64
    }

    fn count(&mut self, prologue: Prologue) {
        self.functions += u64::from(prologue != Prologue::Frameless);
        self.keeping += u64::from(prologue == Prologue::Keeps);
    }

    fn count_section<'a, S>(&mut self, section: &S, is_arm: bool) -> Result<()>
    where
        S: UnwindSection<EndianSlice<'a, RunTimeEndian>>,
    {
        // Where the functions lie does not matter, as long as no address runs past the last one.
        let middle = 1 << 30;
        let bases = BaseAddresses::default().set_eh_frame(middle).set_text(middle).set_got(middle);
        let mut context = UnwindContext::new();
        let mut entries = section.entries(&bases);
        while let Some(entry) = entries.next()? {
            let CieOrFde::Fde(entry) = entry else {
                continue;
            };
            let Ok(function) = entry.parse(S::cie_from_offset) else {
                continue;
            };
            let Ok(mut rows) = function.rows(section, &bases, &mut context) else {
                continue;
            };
            let mut prologue = Prologue::Frameless;
            while let Ok(Some(row)) = rows.next_row() {
                if let CfaRule::Expression(_) = row.cfa() {
                    // The linker's stubs and signal trampolines, which no flag changes.
                    prologue = Prologue::Frameless;
                    break;
                }
                prologue =
                    prologue.max(if is_arm { judge_aarch64(row) } else { judge_x86_64(row) });
                if prologue == Prologue::Keeps {
                    break;
                }
            }
            self.count(prologue);
        }
        Ok(())
    }
}

fn judge_x86_64(row: &UnwindTableRow<usize>) -> Prologue {
    match *row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset: 16 } => Prologue::Keeps,
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 } => Prologue::Frameless,
        _ => Prologue::Omits,
    }
}

/// GCC describes the frame from `sp` even where it sets `x29`, so the sign is the frame record:
/// `x29` saved just below the return address.
fn judge_aarch64(row: &UnwindTableRow<usize>) -> Prologue {
    match (row.register(AArch64::X29), row.register(AArch64::X30)) {
        (Some(RegisterRule::Offset(frame)), Some(RegisterRule::Offset(link)))
            if link.wrapping_sub(frame) == 8 =>
        {
            Prologue::Keeps
        }
        (_, Some(RegisterRule::Offset(_))) => Prologue::Omits,
        _ => Prologue::Frameless,
    }
}
