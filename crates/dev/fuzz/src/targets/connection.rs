//! A connection's core, with no runtime. It passes on just what a plain decoder finds in the same
//! bytes, gives each answer to the call that it names, and ends every call once. It writes only
//! frames, holds little more than has arrived, and every pause ends once its cause has gone.

use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use emberwire_protocol::{
    ChunkFetchRequest, Decoded, FrameDecoder, Message, Request, Response, RpcRequest, RpcResponse,
    StreamRequest,
};
use emberwire_transport::TransportConf;
use emberwire_transport::core::{
    Activity, Backlog, Core, Ending, Exchanged, Expiry, FramePool, Limits, Mailbox, Outgoing,
    Pause, Phase, Reading, Resources, Step, Writing,
};

use super::KIB;
use crate::input::{choices, pieces};
use crate::{Target, vectors};

pub(super) const TARGET: Target = Target { name: "connection", run, seeds, base_memory: 256 * KIB };

/// What a handler that suspends counts as.
const CHARGE: usize = 100;
/// What a large frame gets before its bytes have come, with the room past its end.
const FIRST_ROOM: usize = (64 << 10) + 128;

struct End {
    core: Core<usize, ()>,
    mailbox: Mailbox<usize, ()>,
    driver: Driver,
    input: BytesMut,
    calls: Vec<(Request, bool)>,
    running: usize,
    now: Instant,
    /// Finds the requests that the core must pass on.
    model: (FrameDecoder, BytesMut),
}

#[derive(Default)]
struct Driver {
    backlog: Backlog,
    budget_is_spent: bool,
}

fn run(input: &[u8]) {
    let ([flags, calls, sizes @ ..], wire) = choices::<4>(input);
    let [few_answers, few_handlers, few_calls, small_requests, small_budget, suspends, dawdles] =
        std::array::from_fn(|bit| flags >> bit & 1 == 1);
    let limit = |small: bool, little| if small { little } else { 1 << 26 };
    let conf = TransportConf::default()
        .with_max_queued_answer_bytes(limit(few_answers, 32))
        .with_max_handler_bytes(limit(few_handlers, 2 * CHARGE))
        .with_max_requests_in_flight(limit(few_calls, 2));
    let mut end = End::new(Limits::new(&conf, small_requests.then_some(16)), wire);
    (0..calls % 8).for_each(|number| end.call(number));

    let mut fed = 0;
    let outcome = pieces(wire, sizes).try_for_each(|piece| {
        fed += piece.len();
        end.input.extend_from_slice(piece);
        end.driver.budget_is_spent = small_budget;
        end.receive(suspends)?;
        assert!(end.core.held() <= FIRST_ROOM + 4 * fed, "it reserves on the peer's word");
        end.pass(Duration::from_secs(if dawdles { piece[0].into() } else { 0 }), piece.len())
    });
    match outcome {
        Ok(()) => assert!(end.next_modelled().is_none(), "a request was left unread"),
        Err(ending) => end.mailbox.advance(Phase::Ending(ending)),
    }
    end.exchange();
    let unanswered = end.calls.iter().filter(|(_, ended)| !ended).count();
    assert!(unanswered >= end.core.awaited());
    assert!(end.core.phase().ending().is_none() || unanswered == 0, "a call never ended");
}

impl End {
    fn new(limits: Limits, wire: &[u8]) -> Self {
        let now = Instant::now();
        Self {
            core: Core::new(limits, "fuzzer".into(), FramePool::default(), now),
            mailbox: Mailbox::new(limits, "fuzzer".into()),
            driver: Driver::default(),
            input: BytesMut::new(),
            calls: Vec::new(),
            running: 0,
            now,
            model: (FrameDecoder::new(), wire.into()),
        }
    }

    fn call(&mut self, number: u8) {
        let request = match number % 3 {
            0 => Request::RpcRequest(RpcRequest { request_id: number.into(), body: "".into() }),
            1 => Request::ChunkFetchRequest(ChunkFetchRequest { stream_id: 0, chunk_index: 0 }),
            _ => Request::StreamRequest(StreamRequest { stream_id: number.to_string() }),
        };
        let mut outgoing = Outgoing::new(Message::Request(request.clone()), self.calls.len());
        self.calls.push((request, false));
        assert!(self.mailbox.call(&mut outgoing, None).is_ok());
        self.exchange();
    }

    /// Takes all the input. At a pause it removes that cause alone, which must be enough to go on.
    fn receive(&mut self, suspends: bool) -> Result<(), Ending> {
        let mut last_pause = None;
        loop {
            let step = self.core.receive(&mut self.input, &mut self.driver)?;
            let paused_for = last_pause.take();
            match step {
                Step::Read => return Ok(()),
                Step::Body(len) => self.input.advance(len),
                Step::Oversized { len, .. } => {
                    assert!(len > 16);
                    self.next_modelled();
                }
                Step::Request { request, .. } => {
                    // The model stops at a malformed frame, which the core may have skipped unread.
                    assert!(self.next_modelled().is_none_or(|expected| expected == request));
                    self.serve(&request, suspends);
                }
                Step::Answer { reply, answer, .. } => {
                    assert!(names(&answer, &self.calls[reply].0), "{answer:?} went astray");
                    self.end_call(reply);
                    self.exchange();
                }
                Step::Pause(pause) => {
                    assert_ne!(paused_for, Some(pause), "it stays paused for nothing");
                    last_pause = Some(pause);
                    self.lift(pause);
                }
            }
        }
    }

    fn serve(&mut self, request: &Request, suspends: bool) {
        match request {
            Request::ChunkFetchRequest(_) => self.driver.backlog.transfers += 1,
            _ if suspends => {
                self.core.start_handler(CHARGE);
                self.running += 1;
            }
            _ => self.core.answer(&RpcResponse { request_id: 0, body: "".into() }.into()),
        }
    }

    fn lift(&mut self, pause: Pause) {
        match pause {
            Pause::Answers => drop(self.write()),
            Pause::Budget => self.driver.budget_is_spent = false,
            Pause::Handlers => {
                self.mailbox.finish_handler(None, CHARGE);
                self.running -= 1;
                self.exchange();
            }
            other => panic!("nothing here can cause {other:?}"),
        }
    }

    /// Gives the number of requests that were written.
    fn write(&mut self) -> usize {
        self.driver.backlog.transfers = 0;
        let (mut batch, mut decoder) = (self.core.take_batch(), FrameDecoder::new());
        while decoder.decode(&mut batch.tail).expect("it writes only frames").is_some() {}
        assert!(batch.is_empty(), "it writes only whole frames");
        let activity = Activity { written: 1, written_requests: batch.requests, ..QUIET };
        self.core.observe(self.now, &activity);
        self.exchange();
        batch.requests
    }

    /// Ends a round, and lets time pass.
    fn pass(&mut self, time: Duration, read: usize) -> Result<(), Ending> {
        let has_partial_input = !self.input.is_empty();
        self.core.observe(self.now, &Activity { read: read as u64, has_partial_input, ..QUIET });
        self.now += time;
        let is_due = self.core.deadline().is_some_and(|deadline| deadline <= self.now);
        let expiry = self.core.expiry(self.now);
        assert_eq!(expiry.is_some(), is_due, "the timer and the timeout disagree");
        expiry.map_or(Ok(()), |(Expiry::Now(ending) | Expiry::Idle(ending))| Err(ending))
    }

    fn exchange(&mut self) {
        if let Exchanged::Ended(_, unsent, sent) = self.core.exchange(&mut self.mailbox) {
            let unsent = unsent.into_iter().filter_map(Outgoing::into_reply);
            sent.into_iter().chain(unsent).for_each(|call| self.end_call(call));
        }
    }

    fn end_call(&mut self, call: usize) {
        assert!(!std::mem::replace(&mut self.calls[call].1, true), "a call ended twice");
    }

    fn next_modelled(&mut self) -> Option<Request> {
        let (decoder, wire) = &mut self.model;
        loop {
            match decoder.decode(wire) {
                Ok(Some(Decoded::Message(Message::Request(request)))) => return Some(request),
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => {
                    wire.clear();
                    return None;
                }
            }
        }
    }
}

impl Resources for Driver {
    fn backlog(&self) -> Backlog {
        self.backlog
    }

    fn chunk_limit_reached(&self) -> bool {
        false
    }

    fn budget_is_spent(&self) -> bool {
        self.budget_is_spent
    }

    fn budget_admits(&mut self, held: usize, _: usize, _: bool) -> bool {
        !self.budget_is_spent || held <= 32
    }
}

fn names(answer: &Response, request: &Request) -> bool {
    match (request, answer) {
        (Request::RpcRequest(r), Response::RpcResponse(a)) => r.request_id == a.request_id,
        (Request::RpcRequest(r), Response::RpcFailure(a)) => r.request_id == a.request_id,
        (Request::RpcRequest(r), Response::MergedBlockMetaSuccess(a)) => {
            r.request_id == a.request_id
        }
        (Request::ChunkFetchRequest(r), Response::ChunkFetchSuccess(a)) => {
            (r.stream_id, r.chunk_index) == (a.stream_id, a.chunk_index)
        }
        (Request::ChunkFetchRequest(r), Response::ChunkFetchFailure(a)) => {
            (r.stream_id, r.chunk_index) == (a.stream_id, a.chunk_index)
        }
        (Request::StreamRequest(r), Response::StreamResponse(a)) => r.stream_id == a.stream_id,
        (Request::StreamRequest(r), Response::StreamFailure(a)) => r.stream_id == a.stream_id,
        _ => false,
    }
}

fn seeds() -> Vec<Vec<u8>> {
    use emberwire_protocol::{ChunkFetchSuccess, Encodable, StreamResponse};

    let answers: [Message; 3] = [
        RpcResponse { request_id: 0, body: "answer".into() }.into(),
        ChunkFetchSuccess { stream_id: 0, chunk_index: 0, body: "chunk".into() }.into(),
        StreamResponse { stream_id: "2".into(), byte_count: 0 }.into(),
    ];
    let mut frames = Vec::from(answers.map(|answer| answer.to_bytes().to_vec()));
    frames.extend(vectors::bytes(vectors::TRANSPORT, "wire"));
    // The header of the largest frame that gets all its room at once.
    let mut seeds = vec![[&[0, 0, 4, 3][..], &(64u64 << 10).to_be_bytes(), &[0; 24]].concat()];
    for (i, frames) in (0u8..).zip(frames.chunks(4)) {
        for flags in [0, 0b10_0111, 0b101_1001] {
            seeds.push([vec![flags, 7 - i % 8, 200, i], frames.concat()].concat());
        }
    }
    seeds
}

const QUIET: Activity = Activity {
    read: 0,
    written: 0,
    written_requests: 0,
    reading: Reading::Idle,
    writing: Writing::Idle,
    has_partial_input: false,
    has_work: false,
};
