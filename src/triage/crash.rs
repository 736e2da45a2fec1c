//! A crash, with its stacks looked up.

use std::rc::Rc;

use super::frame::Source;
use super::logs::event::Header;
use crate::model::address::Site;

/// Labels the other side of a data race.
pub(super) const PREVIOUS_ACCESS: &str = "previous access";

/// The family of the format for the kernel's own crashes.
pub(super) const KERNEL: &str = "kernel";

#[derive(Default)]
pub(super) struct Crash {
    pub header: Header,
    /// Where its report starts in the log.
    pub line: u64,
    /// Innermost first, with a frame for each inlined function.
    pub frames: Vec<Frame>,
    /// The stacks that explain it, such as where memory was freed, with their labels.
    pub related: Vec<(&'static str, Vec<Frame>)>,
    pub is_kernel: bool,
    /// The log starts or ends within the stack.
    pub is_cut_off: bool,
    /// The report's last line is in the log, so none of its stacks is missing.
    pub is_complete: bool,
    /// Its lines were mixed with another report's, with no prefix to tell them apart.
    pub is_interleaved: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Frame {
    pub source: Source,
    pub site: Option<Rc<Site>>,
    /// The other functions that share this code, where the stack does not say which one ran.
    pub alternatives: Vec<Source>,
    /// A signal handler returns here: the frames above are the handler's.
    pub is_trampoline: bool,
}

impl Frame {
    /// The function, else `MODULE+0xOFFSET`.
    pub fn title(&self) -> String {
        match &self.site {
            Some(site) if self.source.function.is_empty() => {
                format!("{}+{}", site.image.base_name(), site.place)
            }
            _ => self.source.name().to_owned(),
        }
    }
}
