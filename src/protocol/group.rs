//! The look-ups of a batch in one module, rendered a window at a time.

use std::mem::take;
use std::ops::Range;

use super::modules::Opened;
use super::notes::{Notes, Page};
use super::output::Printer;
use super::window::{Filling, Window, Worker};
use crate::binary::SectionKind;
use crate::model::facts::Answer;
use crate::symbolize::module::{Address, Module};

/// Enough replies to be worth starting threads for.
pub(super) const SMALL_WINDOW: usize = 6 << 20;

/// From this size on, a reply costs more to render than to note.
const LONG_REPLY: usize = 512;

/// Look-ups are numbered in the order of the requests.
#[derive(Default)]
pub(super) struct Group {
    addresses: Vec<Address>,
    /// As the requests gave them.
    stated: Vec<u64>,
    written: usize,
    /// The last pass over the debug data left each answer in one of these two.
    window: Window,
    notes: Notes,
    from_notes: Window,
}

impl Group {
    pub fn push(&mut self, address: Address, stated: u64) {
        self.addresses.push(address);
        self.stated.push(stated);
    }

    pub fn len(&self) -> usize {
        self.addresses.len()
    }

    /// `share` is the bytes that its replies may take, and `reply_size` their average so far.
    #[inline]
    pub fn write_next(
        &mut self,
        opened: &Opened,
        printer: &Printer,
        share: usize,
        reply_size: &mut usize,
        out: &mut Vec<u8>,
    ) {
        let next = self.written;
        if self.len() > 1 && self.rendered(next).is_none() {
            self.render_more(opened, printer, share, reply_size);
        }
        match self.rendered(next) {
            Some(reply) => out.extend_from_slice(reply),
            None => opened.module.answer(self.addresses[next], printer.query(), |answer| {
                printer.write_code(opened.subject(Some(self.stated[next])), answer, out);
            }),
        }
        self.written += 1;
        if self.written == self.len() {
            self.clear();
        }
    }

    /// It keeps its two lists, so that a lone request allocates nothing.
    fn clear(&mut self) {
        self.addresses.clear();
        self.stated.clear();
        let (addresses, stated) = (take(&mut self.addresses), take(&mut self.stated));
        *self = Self { addresses, stated, ..Self::default() };
    }

    #[inline]
    fn rendered(&self, number: usize) -> Option<&[u8]> {
        self.window.get(number).or_else(|| self.from_notes.get(number))
    }

    #[inline(never)]
    fn render_more(
        &mut self,
        opened: &Opened,
        printer: &Printer,
        share: usize,
        reply_size: &mut usize,
    ) {
        let next = self.written;
        if next >= self.notes.end() {
            let module = &opened.module;
            let useful = useful_window(module);
            let size = share.min(useful);
            let is_short_of_memory = size < useful || !module.sources.search.budget.has_room();
            let is_pass_dear = is_short_of_memory || *reply_size >= LONG_REPLY;
            let numbers = if is_pass_dear && has_units(module) {
                next..self.len()
            } else {
                first_part(next..self.len(), size / *reply_size)
            };
            self.look_up(numbers, size, opened, printer);
            *reply_size = self.window.reply_size().unwrap_or(*reply_size).max(1);
        }
        if self.rendered(next).is_none() && next < self.notes.end() {
            let size = share.min(SMALL_WINDOW);
            let numbers = first_part(next..self.notes.end(), size / *reply_size);
            let filling = Filling::new(numbers.clone(), size * 2, take(&mut self.from_notes));
            let workers = self.notes.for_each(numbers, |worker, number, answer| {
                filling.write(worker, number, self.renderer(number, answer, opened, printer));
            });
            self.from_notes = filling.finish(workers);
            *reply_size = self.from_notes.reply_size().unwrap_or(*reply_size).max(1);
        }
    }

    /// One pass over the debug data.
    fn look_up(&mut self, numbers: Range<usize>, size: usize, opened: &Opened, printer: &Printer) {
        (self.notes, self.from_notes) = Default::default();
        let filling = Filling::new(numbers.clone(), size / 4 * 5, take(&mut self.window));
        let keep = |(worker, page): &mut (Worker, Page), position, answer: Answer<'_>| {
            let number = numbers.start + position;
            if !filling.write(worker, number, self.renderer(number, answer, opened, printer)) {
                page.add(number, answer);
            }
        };
        let addresses = &self.addresses[numbers.clone()];
        let threads = opened.module.answer_all(addresses, printer.query(), Default::default, keep);
        let (workers, pages) = threads.into_iter().unzip();
        (self.window, self.notes) = (filling.finish(workers), Notes::new(pages));
    }

    fn renderer(
        &self,
        number: usize,
        answer: Answer<'_>,
        opened: &Opened,
        printer: &Printer,
    ) -> impl FnOnce(&mut Vec<u8>) {
        move |out| printer.write_code(opened.subject(Some(self.stated[number])), answer, out)
    }
}

/// The first of the fewest equal parts that have at most `most` numbers each.
fn first_part(numbers: Range<usize>, most: usize) -> Range<usize> {
    numbers.start..numbers.start + numbers.len().div_ceil(numbers.len().div_ceil(most.max(1)))
}

/// Whether its debug data has to be parsed, and is not read in place.
fn has_units(module: &Module) -> bool {
    module.sources.backends().next().is_some_and(|backend| backend.grouping().is_some())
}

/// The bytes of replies beyond which rendering more at once only costs memory. A large window saves
/// passes over the units, whose size goes with that of the code.
fn useful_window(module: &Module) -> usize {
    let code = module.sources.sections.iter().filter(|section| section.kind == SectionKind::Code);
    let size = code.fold(0, |size: u64, section| size.saturating_add(section.size));
    let size = if has_units(module) { size.saturating_mul(2) } else { 0 };
    usize::try_from(size).unwrap_or(usize::MAX).max(SMALL_WINDOW)
}
