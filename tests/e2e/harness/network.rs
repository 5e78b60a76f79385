//! Free ports, and a forwarder whose link a test can cut.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

/// A port that stays free while a daemon restarts on it: it is below the range that the kernel hands out, and
/// reserved against other tests, in any process, by a socket of its name.
pub(crate) fn free_port() -> u16 {
    static RESERVED: Mutex<Vec<UnixListener>> = Mutex::new(Vec::new());
    loop {
        let port = fastrand::u16(10_000..32_000);
        let name = SocketAddr::from_abstract_name(format!("hearth-test-port-{port}")).unwrap();
        // Binding it to find out would let a child that is just starting hold it for a moment.
        if let (Ok(reservation), Err(_)) = (UnixListener::bind_addr(&name), TcpStream::connect(("127.0.0.1", port))) {
            RESERVED.lock().unwrap().push(reservation);
            return port;
        }
    }
}

/// Whether any of these processes has the TCP connection that starts at this port.
pub(crate) fn dials_from(pids: impl IntoIterator<Item = u32>, port: u16) -> bool {
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|row| Vec::from_iter(row.split_ascii_whitespace()));
    let own = rows.filter(|row| row[1].ends_with(&format!(":{port:04X}")));
    let sockets: Vec<_> = own.map(|row| format!("socket:[{}]", row[9])).collect();
    let descriptors = pids.into_iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten().flatten();
    descriptors
        .flat_map(|entry| fs::read_link(entry.path()))
        .any(|target| sockets.iter().any(|socket| target == *socket))
}

/// Forwards a port to `target`. Dropping it closes the port and every connection.
pub(crate) struct Proxy {
    /// `127.0.0.1:port`
    pub address: String,
    link: Arc<Link>,
    accepting: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Link {
    is_cut: AtomicBool,
    is_closed: AtomicBool,
    streams: Mutex<Vec<TcpStream>>,
}

impl Proxy {
    pub(crate) fn start(target: &str) -> Self {
        Self::start_for(target, |_| true)
    }

    /// A connection from a port that `is_let_through` denies gets no answer.
    pub(crate) fn start_for(target: &str, is_let_through: impl Fn(u16) -> bool + Send + 'static) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let listener = TcpListener::bind(&address).unwrap();
        let link = Arc::<Link>::default();
        let (shared, target) = (link.clone(), target.to_owned());
        let accepting = thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !shared.is_closed.load(SeqCst)) {
                if near.peer_addr().is_ok_and(|peer| is_let_through(peer.port())) {
                    shared.join(near, &target);
                } else {
                    shared.streams.lock().unwrap().push(near);
                }
            }
        });
        Self { address, link, accepting: Some(accepting) }
    }

    /// From now on all traffic vanishes, and no connection is closed or refused.
    pub(crate) fn cut(&self) {
        self.link.is_cut.store(true, SeqCst);
    }

    /// Resets the open connections, and lets new ones through.
    pub(crate) fn heal(&self) {
        for stream in self.link.streams.lock().unwrap().drain(..) {
            _ = stream.shutdown(Shutdown::Both);
        }
        self.link.is_cut.store(false, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.link.is_closed.store(true, SeqCst);
        _ = TcpStream::connect(&self.address);
        self.accepting.take().unwrap().join().unwrap();
        self.heal();
    }
}

impl Link {
    fn join(self: &Arc<Self>, near: TcpStream, target: &str) {
        let mut streams = self.streams.lock().unwrap();
        if self.is_cut.load(SeqCst) {
            return streams.push(near);
        }
        let Ok(far) = TcpStream::connect(target) else { return };
        for (from, to) in [(&near, &far), (&far, &near)] {
            let (link, from, to) = (self.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
            thread::spawn(move || link.pump(from, to));
        }
        streams.extend([near, far]);
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream) {
        _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if !self.is_cut.load(SeqCst) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        if !self.is_cut.load(SeqCst) {
            _ = to.shutdown(Shutdown::Both);
        }
    }
}
