//! Gathers crashes by signature, and words what the summary and its Markdown twin both say.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

use foldhash::HashMap;

use super::{Finding, Report, excerpt, printable};
use crate::triage::crash::Frame;
use crate::triage::limits;
use crate::triage::logs::event::Standing;
use crate::triage::signature::{Caveat, Signature};

/// Frames shown of one stack, and places shown of crashes that have no stack.
const SHOWN_FRAMES: usize = 24;
const SHOWN_PLACES: usize = 10;

/// Writes a heading and the groups, most frequent first.
type Writer = fn(&str, &[Group], &mut dyn Write) -> io::Result<()>;

pub(super) struct Groups {
    write: Writer,
    groups: HashMap<Signature, Group>,
    size: usize,
    crashes: u64,
    samples: u64,
    /// Crashes of the groups that there was no room for.
    left_out: u64,
    missed_logs: u64,
}

/// All text in it is printable. The details are those of its first crash.
pub(super) struct Group {
    pub signature: Signature,
    pub count: u64,
    pub is_new: Option<bool>,
    pub title: String,
    pub message: String,
    /// `LOG:LINE`
    pub first_seen: String,
    pub caveat: Option<Caveat>,
    pub rows: Vec<Row>,
    places: BTreeSet<String>,
}

pub(super) enum Row {
    Frame {
        number: usize,
        name: String,
        place: String,
        is_culprit: bool,
    },
    /// A line of source code.
    Excerpt(String),
    Remark(String),
}

impl Groups {
    pub fn new(write: Writer) -> Self {
        Self {
            write,
            groups: HashMap::default(),
            size: 0,
            crashes: 0,
            samples: 0,
            left_out: 0,
            missed_logs: 0,
        }
    }

    fn heading(&self) -> String {
        let count = |count: u64, one: &str, many: &str| {
            format!("{count} {}", if count == 1 { one } else { many })
        };
        let groups = self.groups.len() as u64;
        let crashes = count(self.crashes, "crash", "crashes");
        let mut heading = match (self.crashes, self.samples) {
            (0, 0) if self.missed_logs == 0 => "No crashes found".to_owned(),
            (_, 0) => format!("{crashes}, {}", count(groups, "bug", "bugs")),
            (_, samples) => format!(
                "{crashes} and {}, {}",
                count(samples, "sample", "samples"),
                count(groups, "group", "groups")
            ),
        };
        if self.groups.values().any(|group| group.is_new.is_some()) {
            heading += &format!(
                ", {} new",
                self.groups.values().filter(|group| group.is_new == Some(true)).count()
            );
        }
        if self.left_out > 0 {
            heading += &format!(
                " ({} left out: a summary holds {} MiB)",
                self.left_out,
                limits::REPORT_SIZE >> 20
            );
        }
        if self.missed_logs > 0 {
            heading += &format!(" ({} could not be read)", count(self.missed_logs, "log", "logs"));
        }
        heading
    }
}

impl Report for Groups {
    fn add(&mut self, finding: Finding<'_>, _: &mut dyn Write) -> io::Result<()> {
        let header = &finding.crash.header;
        *if header.standing == Standing::Sample { &mut self.samples } else { &mut self.crashes } +=
            1;
        let signature = finding.identity.signature;
        if !self.groups.contains_key(&signature) && self.size > limits::REPORT_SIZE {
            self.left_out += 1;
            return Ok(());
        }
        let group = self.groups.entry(signature).or_insert_with(|| {
            let group = Group::new(&finding);
            self.size += group.size();
            group
        });
        group.count += 1;
        // Such a group may hold several bugs, so each place is shown.
        if let Some(location) = header.location.as_ref().filter(|_| finding.crash.frames.is_empty())
        {
            let place = shorten(&location.location().to_string());
            if group.places.len() < SHOWN_PLACES && group.places.insert(place.clone()) {
                self.size += 2 * (place.len() + limits::LOG_PREFIX);
                group.rows.push(Row::Remark(format!("at {place}")));
                group.rows.extend(excerpt::read(location).map(Row::Excerpt));
            }
        }
        Ok(())
    }

    fn miss_log(&mut self) {
        self.missed_logs += 1;
    }

    fn finish(self: Box<Self>, out: &mut dyn Write) -> io::Result<()> {
        let heading = self.heading();
        let mut groups: Vec<_> = self.groups.into_values().collect();
        groups.sort_by_key(|group| (Reverse(group.count), group.signature));
        (self.write)(&heading, &groups, out)
    }
}

impl Group {
    fn new(finding: &Finding<'_>) -> Self {
        let Finding { crash, identity, .. } = finding;
        let mut rows = Vec::new();
        add_stack(&crash.frames, identity.culprit, &mut rows);
        for (label, frames) in crash.related.iter().filter(|(label, _)| *label != "related") {
            rows.push(Row::Remark(format!("{label}:")));
            add_stack(frames, None, &mut rows);
        }
        Self {
            signature: identity.signature,
            count: 0,
            is_new: finding.is_new,
            title: shorten(&finding.title()),
            message: shorten(&crash.header.message),
            first_seen: shorten(&format!("{}:{}", finding.log, crash.line)),
            caveat: identity.caveat,
            rows,
            places: BTreeSet::new(),
        }
    }

    fn size(&self) -> usize {
        let row = |row: &Row| match row {
            Row::Frame { name, place, .. } => name.len() + place.len(),
            Row::Excerpt(text) | Row::Remark(text) => text.len(),
        };
        let rows: usize = self.rows.iter().map(|one| size_of::<Row>() + row(one)).sum();
        size_of::<Self>() + self.title.len() + self.message.len() + self.first_seen.len() + rows
    }
}

fn add_stack(frames: &[Frame], culprit: Option<usize>, rows: &mut Vec<Row>) {
    let shown = culprit.unwrap_or(0) + SHOWN_FRAMES;
    for (number, frame) in frames.iter().enumerate().take(shown) {
        let source = &frame.source;
        let place = match &frame.site {
            _ if source.has_file() => {
                format!("{}{}", source.location(), if source.inlined { " (inlined)" } else { "" })
            }
            Some(site) if !source.function.is_empty() => format!("({})", site.image.base_name()),
            _ => String::new(),
        };
        let is_culprit = culprit == Some(number);
        rows.push(Row::Frame {
            number,
            name: shorten(&frame.title()),
            place: shorten(&place),
            is_culprit,
        });
        rows.extend(is_culprit.then(|| excerpt::read(source)).flatten().map(Row::Excerpt));
        let others = frame.alternatives.iter().take(SHOWN_PLACES);
        rows.extend(others.map(|other| {
            Row::Remark(shorten(&format!(
                "    or, folded into the same code: {} {}",
                other.name(),
                other.location()
            )))
        }));
    }
    if frames.len() > shown {
        rows.push(Row::Remark(format!("and {} more", frames.len() - shown)));
    }
}

/// A template's name can fill pages.
fn shorten(text: &str) -> String {
    let end = text.floor_char_boundary(limits::LOG_PREFIX);
    printable(&text[..end]).into_owned() + if end < text.len() { "…" } else { "" }
}
