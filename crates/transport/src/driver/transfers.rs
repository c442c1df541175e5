//! Answers to chunk and download requests. They are loaded in batches, on their devices, and leave
//! in request order.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use emberwire_buffer::FileSegment;
use futures_core::future::BoxFuture;
use tokio::time::Instant;

use super::loading::{self, Batch, Item, Loaded};
use super::responder::Responder;
use super::target::Target;
use super::writer::Loan;
use crate::core::{BATCH, Queue, SMALL, SOURCE_COST};
use crate::disk::{Device, DeviceError, DeviceFile, Disks, Job, folder_of};
use crate::handler_error::{HandlerError, guarded};
use crate::payload::{Content, Load};
use crate::source::Source;

/// How many transfers, from the next to be sent, may be loaded early.
const LOOKAHEAD: usize = 256;
/// How much memory that may take. A file counts as [`FILE_WEIGHT`], to bound descriptors too.
const MAX_EARLY: usize = 1 << 20;
const FILE_WEIGHT: usize = 32 << 10;
/// The most jobs that one connection has on its devices.
const MAX_JOBS: usize = 16;
/// After a load has had to wait, each gets a job of its own, until so many in a row have not.
const COLD_SPELL: usize = 16;
/// The most transfers in one job. A longer run is shared by two, which then work side by side.
const MAX_BATCH: usize = 64;
/// Fewer than this are not worth a second thread.
const MIN_SECOND_BATCH: usize = 16;

#[derive(Default)]
pub(super) struct Transfers {
    queue: VecDeque<Transfer>,
    /// The number of the first of `queue`.
    front: u64,
    totals: Totals,
    jobs: Vec<Loading>,
    /// How many more loads count as cold.
    cold: usize,
    /// The folder of the last file, with its device.
    folder: Option<(PathBuf, Device)>,
    /// Finds the device of the file at the front.
    placing: Option<BoxFuture<'static, Result<(PathBuf, Device), DeviceError>>>,
    /// Opens the file at the back, if files are opened as they are asked for.
    opening: Option<BoxFuture<'static, Result<Content, HandlerError>>>,
    /// Whether the deferred content at the front has been polled.
    started: bool,
    /// Those in the writer's queue whose end the stream manager has yet to hear of.
    staged: Vec<Target>,
    /// Whether the writer can send pinned files.
    may_pin: bool,
}

struct Transfer {
    target: Target,
    /// `None` while a job or a future has it.
    content: Option<Result<Content, HandlerError>>,
    /// Whether the stream manager was told that it is being sent.
    announced: bool,
    /// Whether it came back from a device ready to be sent.
    is_early: bool,
}

struct Loading {
    job: Job<Loaded>,
    /// The memory that it may bring back.
    reserved: usize,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    /// The memory that the transfers own.
    heap: usize,
    /// Of that, the names and bodies that the stream manager gave.
    given: usize,
    /// What was loaded early, by weight.
    early: usize,
}

/// What the writer is doing, which decides what may be loaded.
pub(super) enum Outlet<'a> {
    /// It has nothing to write.
    Free(&'a dyn Fn() -> Loan),
    /// It is busy on this device, or else waits for some other source.
    Busy(Option<&'a Device>),
}

impl Transfers {
    pub(super) fn new(may_pin: bool) -> Self {
        Self { may_pin, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    /// Those that are queued here or in the writer.
    pub(super) fn unsent(&self) -> usize {
        self.queue.len() + self.staged.len()
    }

    /// The names and bodies that count towards the limit on queued answers.
    pub(super) fn given_bytes(&self) -> usize {
        self.totals.given
    }

    /// The memory that this takes, and that its jobs may.
    pub(super) fn held(&self) -> usize {
        self.queue.capacity() * size_of::<Transfer>() + self.totals.heap + self.reserved()
    }

    /// Asks the stream manager for `target`, and queues whatever it says.
    pub(super) fn request(&mut self, target: Target, responder: &Responder) {
        let found = guarded(|| target.find(responder.stream_manager(), &responder.peer)).flatten();
        let services = &responder.connection().services;
        let announced = found.is_ok();
        let content = match found {
            Err(error) if error.is_transient() => return responder.give_up(&error),
            Ok(Content::Unplaced(segment)) if !services.conf.lazy_fd() => {
                self.opening = Some(Box::pin(open(segment, services.disks.clone())));
                None
            }
            Ok(content) => Some(Ok(self.place(content, &services.disks))),
            Err(error) => Some(Err(error)),
        };
        let transfer = Transfer { target, content, announced, is_early: false };
        self.totals.add(&transfer);
        self.queue.push_back(transfer);
    }

    /// Ready unless a file must be opened before the next request is read.
    pub(super) fn poll_opening(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(opening) = &mut self.opening {
            let content = ready!(opening.as_mut().poll(cx));
            self.opening = None;
            self.put(self.queue.len() - 1, content, false);
        }
        Poll::Ready(())
    }

    /// Collects the jobs that have finished, and says whether any had.
    pub(super) fn poll_jobs(&mut self, cx: &mut Context<'_>, responder: &Responder) -> bool {
        // Deferred content may hold a place that others wait for, even while the socket is full.
        if self.started {
            let _ = self.poll_front(cx, responder);
        }
        let (before, mut index) = (self.jobs.len(), 0);
        while let Some(loading) = self.jobs.get_mut(index) {
            let Poll::Ready(outcome) = Pin::new(&mut loading.job).poll(cx) else {
                index += 1;
                continue;
            };
            self.jobs.swap_remove(index);
            match outcome {
                Ok(loaded) => self.collect(loaded),
                Err(error) => self.give_up(&error.into(), responder),
            }
        }
        self.jobs.len() < before
    }

    /// When to call [`check_jobs`](Self::check_jobs).
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.jobs.iter().filter_map(|loading| loading.job.deadline()).min()
    }

    /// Fails if a job has waited too long for a disk that hangs.
    pub(super) fn check_jobs(&mut self, now: Instant) -> Result<(), DeviceError> {
        self.jobs.iter_mut().try_for_each(|loading| loading.job.check(now))
    }

    /// Moves answers that are ready into `out`: about `batch` bytes.
    pub(super) fn stage(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Queue<Source>,
        batch: usize,
        responder: &Responder,
    ) {
        let mut staged = 0;
        while staged < batch && self.poll_front(cx, responder).is_ready() {
            let others = self.queue.len() - 1;
            let (target, content) = self.pop_front();
            let answered = content.and_then(|content| {
                staged += content.heap_size();
                if others > 1 && batch == BATCH && matches!(content, Content::Memory(_)) {
                    loading::reserve(out, content.heap_size(), 1);
                }
                target.succeed(content, out)
            });
            match answered {
                Ok(()) => {}
                Err(error) if error.is_transient() => return self.give_up(&error, responder),
                Err(error) => target.fail(responder.failure_text(&error), out),
            }
            staged += SOURCE_COST;
        }
    }

    /// Sends transfers to their devices. While reads are quick that is one or two batches for each
    /// device, and while they wait for a disk, one job for each transfer.
    ///
    /// With a `batch` below the usual, memory is short, and only the next to be sent is loaded.
    pub(super) fn start_jobs(&mut self, outlet: &Outlet<'_>, batch: usize) {
        for index in 0..self.queue.len().min(LOOKAHEAD) {
            let Some(Ok(Content::Unloaded(load))) = &self.queue[index].content else { continue };
            let loan = match outlet {
                Outlet::Free(loan) if index == 0 => Some(loan()),
                _ if batch < BATCH || self.jobs.len() >= MAX_JOBS => return,
                _ if self.totals.early + self.reserved() >= MAX_EARLY => return,
                _ if self.cold == 0 && self.is_busy(load.device(), index, outlet) => continue,
                _ => None,
            };
            let device = load.device().clone();
            let items = self.take_items(index, &device, if self.cold > 0 { 1 } else { MAX_BATCH });
            let reserved = batch.min(items.len() * SMALL);
            let batch = Batch {
                device: device.clone(),
                items,
                allowance: batch,
                may_pin: self.may_pin,
                loan,
            };
            self.jobs.push(Loading { job: device.start(|thread| batch.run(thread)), reserved });
        }
    }

    /// Tells the stream manager that what was staged has been written.
    pub(super) fn finish_staged(&mut self, responder: &Responder) {
        for target in self.staged.drain(..) {
            let _ = guarded(|| target.report_sent(responder.stream_manager()));
        }
        if self.queue.is_empty() {
            (self.queue, self.staged) = Default::default();
        }
    }

    /// Drops every answer that is not staged.
    pub(super) fn cancel(&mut self, disks: &Disks) {
        let _ = guarded(|| self.jobs.clear());
        (self.placing, self.opening) = (None, None);
        while !self.queue.is_empty() {
            match self.pop_front().1 {
                Ok(Content::Unplaced(segment)) => disks.device_at(segment.path()).close(segment),
                content => drop(guarded(|| drop(content))),
            }
        }
    }

    /// Answers are matched by order, so none may follow the one that is left out.
    fn give_up(&mut self, error: &HandlerError, responder: &Responder) {
        self.cancel(&responder.connection().services.disks);
        responder.give_up(error);
    }

    /// Ready once the next transfer can be answered, with its content or its failure.
    fn poll_front(&mut self, cx: &mut Context<'_>, responder: &Responder) -> Poll<()> {
        let disks = &responder.connection().services.disks;
        loop {
            let content = match self.queue.front_mut().and_then(|front| front.content.as_mut()) {
                None | Some(Ok(Content::Unloaded(_))) => return Poll::Pending,
                Some(Ok(Content::Deferred(future))) => {
                    self.started = true;
                    match guarded(|| future.as_mut().poll(cx)) {
                        Ok(polled) => ready!(polled).map(|content| self.place(content, disks)),
                        Err(panic) => Err(panic),
                    }
                }
                Some(Ok(Content::Unplaced(segment))) => {
                    let placing = self.placing.get_or_insert_with(|| {
                        let (folder, disks) = (folder_of(segment).to_owned(), disks.clone());
                        Box::pin(async move {
                            Ok((folder.clone(), disks.device_of_folder(&folder).await?))
                        })
                    });
                    let placed = ready!(placing.as_mut().poll(cx));
                    self.placing = None;
                    match placed {
                        Ok(folder) => {
                            self.folder = Some(folder);
                            self.place_all(disks);
                            continue;
                        }
                        Err(error) => Err(error.into()),
                    }
                }
                Some(_) => return Poll::Ready(()),
            };
            self.started = false;
            self.put(0, content, false);
        }
    }

    /// Gives a file its device, if that is known.
    fn place(&mut self, content: Content, disks: &Disks) -> Content {
        let Content::Unplaced(segment) = content else { return content };
        let folder = folder_of(&segment);
        if self.folder.as_ref().is_none_or(|(last, _)| last.as_os_str() != folder.as_os_str()) {
            self.folder = disks.known_folder(folder).map(|device| (folder.into(), device));
        }
        match &self.folder {
            Some((_, device)) => {
                Content::Unloaded(Load::File(DeviceFile::new(segment, device.clone())))
            }
            None => Content::Unplaced(segment),
        }
    }

    fn place_all(&mut self, disks: &Disks) {
        for index in 0..self.queue.len().min(LOOKAHEAD) {
            let is_unplaced = |content: &mut _| matches!(content, Ok(Content::Unplaced(_)));
            if let Some(Ok(content)) = self.queue[index].content.take_if(is_unplaced) {
                self.queue[index].content = Some(Ok(self.place(content, disks)));
            }
        }
    }

    /// Whether the transfers from `start` on had better wait for what `device` is doing already.
    fn is_busy(&self, device: &Device, start: usize, outlet: &Outlet<'_>) -> bool {
        let is_sending = matches!(outlet, Outlet::Busy(Some(at)) if at.is_same_share(device));
        let jobs = self.jobs.iter().filter(|loading| loading.job.device().is_same_share(device));
        match jobs.count() + usize::from(is_sending) {
            0 => false,
            1 => self.queue.len().min(LOOKAHEAD) - start < MIN_SECOND_BATCH,
            _ => true,
        }
    }

    /// Takes up to `max` unloaded transfers of `device`, from `start` on.
    fn take_items(&mut self, start: usize, device: &Device, max: usize) -> Vec<Item> {
        let end = self.queue.len().min(LOOKAHEAD);
        let mut items = Vec::with_capacity(max.min(end - start));
        let is_wanted = |content: &mut Result<Content, HandlerError>| matches!(content, Ok(Content::Unloaded(load)) if load.device().is_same_share(device));
        for (number, transfer) in
            (self.front + start as u64..).zip(self.queue.range_mut(start..end))
        {
            self.totals.remove(transfer);
            if let Some(Ok(Content::Unloaded(load))) = transfer.content.take_if(is_wanted) {
                items.push(Item { number, target: transfer.target.clone(), load });
            }
            self.totals.add(transfer);
            if items.len() == max {
                break;
            }
        }
        items
    }

    fn collect(&mut self, loaded: Loaded) {
        let count = loaded.sent + loaded.rest.len();
        self.cold = if loaded.waited { COLD_SPELL } else { self.cold.saturating_sub(count) };
        (0..loaded.sent).for_each(|_| drop(self.pop_front()));
        for (number, content) in loaded.rest {
            let is_ready = loading::is_ready(&content);
            self.put((number - self.front) as usize, content, is_ready);
        }
    }

    fn put(&mut self, index: usize, content: Result<Content, HandlerError>, is_early: bool) {
        let transfer = &mut self.queue[index];
        self.totals.remove(transfer);
        let old = transfer.content.replace(content);
        transfer.is_early = is_early;
        self.totals.add(transfer);
        let _ = guarded(|| drop(old));
    }

    /// Takes the next transfer off the queue. If a job has its content, this gives an empty one.
    fn pop_front(&mut self) -> (Target, Result<Content, HandlerError>) {
        let transfer = self.queue.pop_front().expect("the caller has seen it");
        self.totals.remove(&transfer);
        self.front += 1;
        self.started = false;
        self.staged.extend(transfer.announced.then(|| transfer.target.clone()));
        (transfer.target, transfer.content.unwrap_or(Ok(Content::Memory(Default::default()))))
    }

    fn reserved(&self) -> usize {
        self.jobs.iter().map(|loading| loading.reserved).sum()
    }
}

impl Totals {
    fn of(transfer: &Transfer) -> Self {
        let name = transfer.target.heap_size();
        let content = transfer.content.as_ref().and_then(|content| content.as_ref().ok());
        let heap = name + content.map_or(0, Content::heap_size);
        match content {
            Some(Content::Memory(_)) if transfer.is_early => {
                Self { heap, given: name, early: heap }
            }
            Some(Content::Memory(_)) => Self { heap, given: heap, early: 0 },
            Some(Content::File(_)) => Self { heap, given: name, early: FILE_WEIGHT },
            Some(Content::Pinned(file)) => Self { heap, given: name, early: file.len() as usize },
            _ => Self { heap, given: name, early: 0 },
        }
    }

    fn add(&mut self, transfer: &Transfer) {
        let Self { heap, given, early } = Self::of(transfer);
        *self =
            Self { heap: self.heap + heap, given: self.given + given, early: self.early + early };
    }

    fn remove(&mut self, transfer: &Transfer) {
        let Self { heap, given, early } = Self::of(transfer);
        *self =
            Self { heap: self.heap - heap, given: self.given - given, early: self.early - early };
    }
}

async fn open(segment: FileSegment, disks: Disks) -> Result<Content, HandlerError> {
    Ok(Content::Unloaded(Load::File(disks.open(segment).await?)))
}
