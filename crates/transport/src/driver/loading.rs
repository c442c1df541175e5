//! A batch of transfers on its way through a device.

use emberwire_buffer::FileSegment;

use super::target::Target;
use super::writer::Loan;
use crate::core::{Queue, SMALL, SOURCE_COST};
use crate::disk::{Device, DiskThread, Pinner};
use crate::handler_error::HandlerError;
use crate::payload::{Content, Load};
use crate::source::Source;
use crate::wire::scratch;

/// Each file of a batch may hold a descriptor until it is sent.
const MAX_FILES: usize = 32;
const MAX_FILE_BYTES: u64 = 4 << 20;
/// Less than this is sent by the device itself, which saves a trip to the event loop.
const PINNED_FROM: u64 = 192 << 10;

pub(super) struct Batch {
    pub(super) device: Device,
    /// In request order.
    pub(super) items: Vec<Item>,
    /// The batch ends early once it has read this much into memory.
    pub(super) allowance: usize,
    pub(super) may_pin: bool,
    /// The writer, if the first item is the next to be sent. That saves a trip to the event loop
    /// and back.
    pub(super) loan: Option<Loan>,
}

pub(super) struct Item {
    /// Its position among all transfers of the connection.
    pub(super) number: u64,
    pub(super) target: Target,
    pub(super) load: Load,
}

pub(super) struct Loaded {
    /// How many items, from the first, went to the writer.
    pub(super) sent: usize,
    /// The others, by number. Those that the batch did not reach are still unloaded.
    pub(super) rest: Vec<(u64, Result<Content, HandlerError>)>,
    /// Whether the last item had to wait for the disk.
    pub(super) waited: bool,
}

impl Batch {
    /// Loads items until a limit is reached, or one has had to wait: the others then might too, and
    /// should do so side by side.
    pub(super) fn run(self, thread: &DiskThread) -> Loaded {
        let mut items = self.items.into_iter();
        let mut done = Vec::with_capacity(items.len());
        let (mut memory, mut files, mut file_bytes, mut waited) = (0, 0, 0, false);
        let mut pinner = Pinner::default();
        while let Some(Item { number, target, load }) = items.next() {
            let pin = |file: &FileSegment| {
                let expected = file_bytes + file.len() * (1 + items.len() as u64);
                (self.may_pin && expected >= PINNED_FROM).then(|| pinner.pin(file))?
            };
            let content = load.run(thread, pin);
            match &content {
                Ok(Content::File(file)) => {
                    (files, file_bytes) = (files + 1, file_bytes + file.len())
                }
                Ok(Content::Pinned(file)) => file_bytes += file.len(),
                Ok(content) => memory += content.heap_size(),
                Err(_) => {}
            }
            done.push((number, target, content));
            thread.end_step();
            waited = thread.waits() > 0;
            let is_full = files >= MAX_FILES || file_bytes >= MAX_FILE_BYTES;
            if waited || is_full || memory >= self.allowance {
                break;
            }
        }

        let mut loaded = Loaded { sent: 0, rest: Vec::new(), waited };
        let mut done = done.into_iter().peekable();
        if let Some(loan) = self.loan.filter(|_| !pinner.is_used()) {
            loan.write(&self.device, thread, |queue| {
                if memory > 2 * SMALL {
                    reserve(queue, memory, done.len());
                }
                let mut next = done.peek().map_or(0, |(number, ..)| *number);
                while let Some((number, target, Ok(content))) =
                    done.next_if(|(number, _, content)| *number == next && is_ready(content))
                {
                    if let Err(error) = target.succeed(content, queue) {
                        return loaded.rest.push((number, Err(error)));
                    }
                    loaded.sent += 1;
                    next += 1;
                }
            });
        }
        loaded.rest.extend(done.map(|(number, _, content)| (number, content)));
        loaded.rest.extend(items.map(|item| (item.number, Ok(Content::Unloaded(item.load)))));
        loaded
    }
}

/// Gives a queue room for the bodies that will be copied into it, so that it need not grow.
pub(super) fn reserve(queue: &mut Queue<Source>, bytes: usize, bodies: usize) {
    if bytes < bodies * SMALL {
        scratch::reserve(&mut queue.tail, SMALL + SOURCE_COST);
    }
}

pub(super) fn is_ready(content: &Result<Content, HandlerError>) -> bool {
    content.as_ref().is_ok_and(|content| content.ready_len().is_some())
}
