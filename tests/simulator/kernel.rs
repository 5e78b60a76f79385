//! Time, processes and TCP. Everything that happens is an action on a world `W`, run in some process at some time.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use hearth_common::time::Timestamp;

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pid(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Host {
    Master,
    Laptop,
    Node(usize),
}

/// One end of a connection. The two ends differ in their last bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Socket(pub u64);

impl Socket {
    pub(crate) fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DialError {
    Refused,
    TimedOut,
}

pub(crate) type Action<W> = Box<dyn FnOnce(&mut W)>;

struct Event<W> {
    pid: Pid,
    /// It is dropped if this socket has closed.
    through: Option<Socket>,
    action: Action<W>,
}

struct Process {
    host: Host,
    frozen_until: Timestamp,
    alarm: Option<Timestamp>,
}

struct End<W> {
    owner: Pid,
    /// The worker that relays the connection, and holds it up while frozen.
    relay: Option<Pid>,
    last_arrival: Timestamp,
    on_close: Rc<dyn Fn(&mut W)>,
}

pub(crate) struct Kernel<W> {
    pub now: Timestamp,
    pub rng: Rng,
    /// The most that a message takes on a link that is up.
    pub max_latency: Duration,
    events: BTreeMap<(Timestamp, u64), Event<W>>,
    processes: BTreeMap<Pid, Process>,
    listeners: BTreeMap<Host, Pid>,
    sockets: BTreeMap<Socket, End<W>>,
    /// From, to, and until when nothing gets through.
    cuts: BTreeMap<(Host, Host), Timestamp>,
    numbers_made: u64,
}

impl<W: AsMut<Kernel<W>> + 'static> Kernel<W> {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            now: Timestamp::from_micros(1_800_000_000_000_000),
            rng: Rng::with_seed(seed),
            max_latency: Duration::from_millis(2),
            events: BTreeMap::new(),
            processes: BTreeMap::new(),
            listeners: BTreeMap::new(),
            sockets: BTreeMap::new(),
            cuts: BTreeMap::new(),
            numbers_made: 0,
        }
    }

    pub(crate) fn unique(&mut self) -> u64 {
        self.numbers_made += 1;
        self.numbers_made
    }

    /// As likely to be short as long: each order of magnitude below `longest` gets a third of the draws.
    pub(crate) fn some_time(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.f64()) / 10u32.pow(self.rng.u32(0..3))
    }

    /// Moves the clock to the next action that can run.
    pub(crate) fn next(&mut self) -> Option<(Pid, Action<W>)> {
        loop {
            let ((at, number), event) = self.events.pop_first()?;
            self.now = at;
            match self.processes.get(&event.pid) {
                None => {}
                Some(_) if event.through.is_some_and(|socket| !self.sockets.contains_key(&socket)) => {}
                Some(process) if process.frozen_until > at => {
                    self.events.insert((process.frozen_until, number), event);
                }
                Some(_) => return Some((event.pid, event.action)),
            }
        }
    }

    pub(crate) fn after(&mut self, delay: Duration, pid: Pid, action: impl FnOnce(&mut W) + 'static) {
        self.enqueue(self.now + delay, Event { pid, through: None, action: Box::new(action) });
    }

    /// After the time that a disk or the scheduler of a busy machine takes.
    pub(crate) fn soon(&mut self, pid: Pid, action: impl FnOnce(&mut W) + 'static) {
        let delay = self.some_time(Duration::from_millis(50));
        self.after(delay, pid, action);
    }

    fn enqueue(&mut self, at: Timestamp, event: Event<W>) {
        let number = self.unique();
        self.events.insert((at, number), event);
    }

    /// Makes sure that the process runs by then.
    pub(crate) fn wake_by(&mut self, pid: Pid, deadline: Option<Timestamp>) {
        let (Some(process), Some(deadline)) = (self.processes.get_mut(&pid), deadline) else { return };
        if process.alarm.is_none_or(|alarm| alarm <= self.now || deadline < alarm) {
            process.alarm = Some(deadline);
            self.after(deadline.since(self.now), pid, |_| {});
        }
    }

    pub(crate) fn spawn(&mut self, host: Host) -> Pid {
        let pid = Pid(self.unique() as u32);
        self.processes.insert(pid, Process { host, frozen_until: Timestamp::default(), alarm: None });
        self.after(Duration::ZERO, pid, |_| {});
        pid
    }

    pub(crate) fn kill(&mut self, pid: Pid) {
        let owned: Vec<_> = self.sockets.iter().filter(|(_, end)| end.owner == pid).map(|(&it, _)| it).collect();
        owned.into_iter().for_each(|socket| self.close(socket));
        self.processes.remove(&pid);
        self.stop_listening(pid);
    }

    pub(crate) fn stop_listening(&mut self, pid: Pid) {
        self.listeners.retain(|_, listener| *listener != pid);
    }

    pub(crate) fn freeze(&mut self, pid: Pid, duration: Duration) {
        let process = self.processes.get_mut(&pid).unwrap();
        process.frozen_until = process.frozen_until.max(self.now + duration);
    }

    pub(crate) fn frozen_until(&self, pid: Pid) -> Timestamp {
        self.processes.get(&pid).map_or(Timestamp::default(), |process| process.frozen_until)
    }

    pub(crate) fn host(&self, pid: Pid) -> Host {
        self.processes[&pid].host
    }

    pub(crate) fn listen(&mut self, pid: Pid) {
        self.listeners.insert(self.host(pid), pid);
    }

    pub(crate) fn listener(&self, host: Host) -> Option<Pid> {
        self.listeners.get(&host).copied()
    }

    /// One way only. TCP resends what a cut swallows, so it arrives once the cut has healed.
    pub(crate) fn cut(&mut self, from: Host, to: Host, duration: Duration) {
        if from != to {
            let until = self.cuts.entry((from, to)).or_default();
            *until = (*until).max(self.now + duration);
        }
    }

    fn arrival(&mut self, from: Host, to: Host) -> Timestamp {
        self.now.max(self.cuts.get(&(from, to)).copied().unwrap_or_default()) + self.some_time(self.max_latency)
    }

    /// Finds who listens on `to`, as a handshake would. `answer` runs in `pid`.
    pub(crate) fn dial(&mut self, pid: Pid, to: Host, answer: impl FnOnce(&mut W, Result<Pid, DialError>) + 'static) {
        let from = self.host(pid);
        let thawed = self.listener(to).map(|listener| self.frozen_until(listener)).unwrap_or_default();
        let delay = self.arrival(from, to).max(self.arrival(to, from)).max(thawed).since(self.now);
        self.after(delay.min(DIAL_TIMEOUT), pid, move |world| {
            let listener = world.as_mut().listener(to).ok_or(DialError::Refused);
            answer(world, if delay < DIAL_TIMEOUT { listener } else { Err(DialError::TimedOut) });
        });
    }

    /// Returns `near`'s socket. Set each end's [`on_close`](Self::on_close).
    pub(crate) fn connect(&mut self, near: Pid, far: Pid, relay: Option<Pid>) -> Socket {
        let socket = Socket(self.unique() * 2);
        for (socket, owner) in [(socket, near), (socket.peer(), far)] {
            self.sockets.insert(socket, End { owner, relay, last_arrival: self.now, on_close: Rc::new(|_| {}) });
        }
        socket
    }

    pub(crate) fn on_close(&mut self, socket: Socket, action: impl Fn(&mut W) + 'static) {
        self.sockets.get_mut(&socket).unwrap().on_close = Rc::new(action);
    }

    /// `receive` runs in the peer, in the order of sending.
    pub(crate) fn send(&mut self, socket: Socket, receive: impl FnOnce(&mut W) + 'static) {
        let (Some(near), Some(far)) = (self.sockets.get(&socket), self.sockets.get(&socket.peer())) else { return };
        let (pid, relayed) = (far.owner, far.relay.map(|relay| self.frozen_until(relay)).unwrap_or_default());
        let at = far.last_arrival.max(relayed).max(self.arrival(self.host(near.owner), self.host(pid)));
        self.sockets.get_mut(&socket.peer()).unwrap().last_arrival = at;
        self.enqueue(at, Event { pid, through: Some(socket.peer()), action: Box::new(receive) });
    }

    /// The peer hears of it after all that was sent before.
    pub(crate) fn close(&mut self, socket: Socket) {
        self.send(socket, move |world| Self::notice_close(world, socket.peer()));
        self.sockets.remove(&socket);
    }

    /// Breaks a connection that is open, with what is on its way. Its ends find out at different times.
    pub(crate) fn reset_any_connection(&mut self) {
        let open: Vec<_> = self.sockets.keys().copied().collect();
        if let Some(socket) = self.rng.choice(open) {
            self.reset(socket);
        }
    }

    pub(crate) fn reset_connections_through(&mut self, relay: Pid) {
        let relayed = self.sockets.iter().filter(|(_, end)| end.relay == Some(relay)).map(|(&socket, _)| socket);
        for socket in Vec::from_iter(relayed) {
            self.reset(socket);
        }
    }

    fn reset(&mut self, socket: Socket) {
        for socket in [socket, socket.peer()] {
            if let Some(end) = self.sockets.remove(&socket) {
                let (delay, on_close) = (self.some_time(Duration::from_secs(5)), end.on_close);
                self.after(delay, end.owner, move |world| on_close(world));
            }
        }
    }

    fn notice_close(world: &mut W, socket: Socket) {
        if let Some(end) = world.as_mut().sockets.remove(&socket) {
            (end.on_close)(world);
        }
    }
}
