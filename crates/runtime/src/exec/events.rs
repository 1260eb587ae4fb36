//! Waiting for several descriptors, and the descriptors that stand for events.

use super::Process;
use super::signal::read_mask;
use crate::broker::Argument::{At, Bytes, Descriptor, Fixed, Value};
use crate::broker::files::{Access, Open, adopt, link_to, number};
use crate::broker::{Request, Served, deny, fail};
use crate::sys::{self, address};
use std::sync::Arc;

const MAX_WATCHED: u32 = 1 << 16;
const CLOSES: u64 = libc::O_CLOEXEC as u64;
/// Stands for a descriptor that is not open, so that `poll` says so.
const NEVER_OPEN: u32 = i32::MAX as u32;
const EPOLL_EVENT: u64 = size_of::<libc::epoll_event>() as u64;

impl Process {
    pub(super) fn serve_events(&self, request: &Request) -> Option<Served> {
        let [a, b, c, d, e, f] = request.arguments;
        let forward = |shape: &[_]| self.files.forward(request, shape);
        let create = |call, shape: &[_], flags| {
            // SAFETY: each of these calls returns a new descriptor.
            let file = unsafe { adopt(request.wait_for(call, shape)?) };
            self.files.add(Open::new(file, Access::Write), flags)
        };
        let events = Bytes(EPOLL_EVENT * u64::from(c as u32));
        Some(match request.number {
            libc::SYS_poll => self.poll(request, |list| forward(&[Fixed(list), Value, Value])),
            libc::SYS_ppoll => with_mask(request, d, |mask| {
                self.poll(request, |list| {
                    forward(&[Fixed(list), Value, Bytes(16), Fixed(mask), Value])
                })
            }),
            libc::SYS_select => self.select(request, 0),
            libc::SYS_pselect6 if f == 0 => self.select(request, 0),
            libc::SYS_pselect6 => (request.sandbox.window.read(f).map_err(Into::into))
                .and_then(|at| with_mask(request, at, |mask| self.select(request, mask))),

            libc::SYS_epoll_create => create(libc::SYS_epoll_create1, &[Fixed(CLOSES)], 0),
            libc::SYS_epoll_create1 => create(libc::SYS_epoll_create1, &[Value], a),
            libc::SYS_epoll_ctl => forward(&[Descriptor, Value, Descriptor, Bytes(EPOLL_EVENT)]),
            libc::SYS_epoll_wait => forward(&[Descriptor, events, Value, Value]),
            libc::SYS_epoll_pwait => with_mask(request, e, |mask| {
                forward(&[Descriptor, events, Value, Value, Fixed(mask), Value])
            }),

            libc::SYS_eventfd2 => create(request.number, &[Value, Value], b),
            libc::SYS_timerfd_create if self.is_own_clock(a) => {
                create(request.number, &[Value, Value], b)
            }
            libc::SYS_timerfd_settime => forward(&[Descriptor, Value, Bytes(32), Bytes(32)]),
            libc::SYS_timerfd_gettime => forward(&[Descriptor, Bytes(32)]),
            libc::SYS_signalfd4 if a as i32 == -1 => {
                create(request.number, &[Value, Bytes(8), Value, Value], d)
            }
            libc::SYS_signalfd4 => forward(&[Descriptor, Bytes(8), Value, Value]).map(|_| a),
            libc::SYS_inotify_init => create(libc::SYS_inotify_init1, &[Fixed(CLOSES)], 0),
            libc::SYS_inotify_init1 => create(request.number, &[Value], a),
            libc::SYS_inotify_rm_watch => forward(&[Descriptor, Value]),
            libc::SYS_inotify_add_watch => {
                let follow = c as u32 & libc::IN_DONT_FOLLOW == 0;
                self.files.readable(request, b, follow).and_then(|open| {
                    let (link, events) = (link_to(&open.file), c as u32 & !libc::IN_DONT_FOLLOW);
                    forward(&[Descriptor, Fixed(address(link.as_ptr())), Fixed(events.into())])
                })
            }

            // Event loops wake themselves through a pair. It cannot be connected to anything else.
            libc::SYS_socketpair => self.socket_pair(request),
            libc::SYS_sendto if e == 0 => {
                let flags = d as i32 & (libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL | libc::MSG_MORE);
                forward(&[Descriptor, Bytes(c), Value, Fixed(flags as u64)])
            }
            libc::SYS_recvfrom if e == 0 => forward(&[Descriptor, Bytes(c), Value, Value]),
            libc::SYS_shutdown => forward(&[Descriptor, Value]),
            // The kernel writes at most a `sockaddr_storage`, whatever the length says by then.
            libc::SYS_getsockname | libc::SYS_getpeername => {
                forward(&[Descriptor, At(b, 128), Bytes(4)])
            }
            _ => return None,
        })
    }

    fn socket_pair(&self, request: &Request) -> Served {
        let [family, kind, _, at, ..] = request.arguments;
        let bare = kind as i32 & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC);
        if (family as i32, bare) != (libc::AF_UNIX, libc::SOCK_STREAM) {
            return deny(libc::EACCES);
        }
        let mut ends = [0_u32; 2];
        // SAFETY: the kernel writes two new descriptors.
        let ends = unsafe {
            sys::call(libc::SYS_socketpair, &[family, kind, 0, address(&raw mut ends)])?;
            ends.map(|end| adopt(end.into()))
        };
        self.files.add_pair(request, ends, at, kind)
    }

    /// `wait` gets the address of the host's list.
    fn poll(&self, request: &Request, wait: impl FnOnce(u64) -> Served) -> Served {
        let ([at, count, ..], window) = (request.arguments, &request.sandbox.window);
        if count as u32 > MAX_WATCHED {
            return fail(libc::EINVAL);
        }
        let place = |index: u32| at.saturating_add(8 * u64::from(index));
        let (mut list, mut held) = (Vec::new(), Vec::new());
        for index in 0..count as u32 {
            let [descriptor, events]: [u32; 2] = window.read(place(index))?;
            let open = self.files.get(descriptor.into()).ok();
            let absent = if (descriptor as i32) < 0 { descriptor } else { NEVER_OPEN };
            list.push([open.as_ref().map_or(absent, |open| number(&open.file) as u32), events]);
            held.push(open);
        }
        // The kernel clears the results when a signal ends the wait, too.
        let ready = wait(address(list.as_mut_ptr()));
        for (index, [_, events]) in (0..).zip(list) {
            window.write(place(index) + 4, events)?;
        }
        ready
    }

    /// `mask` is the address of the host's copy, or zero.
    fn select(&self, request: &Request, mask: u64) -> Served {
        let ([count, reads, writes, errors, ..], window) =
            (request.arguments, &request.sandbox.window);
        if (count as i32) < 0 {
            return fail(libc::EINVAL);
        }
        // Programs give their limit on descriptors as the count, however short their sets are.
        let (count, places) =
            (self.files.room().min(count as u32 as usize), [reads, writes, errors]);
        let is_set = |set: &[u8], bit: usize| set[bit / 8] >> (bit % 8) & 1 != 0;
        let mut sets = [(); 3].map(|()| vec![0; count.div_ceil(8)]);
        let mut watched: Vec<(usize, usize, Arc<Open>)> = Vec::new();
        for kind in (0..3).filter(|kind| places[*kind] != 0) {
            window.read_bytes(places[kind], &mut sets[kind])?;
            for own in (0..count).filter(|own| is_set(&sets[kind], *own)) {
                watched.push((kind, own, self.files.get(own as u64)?));
            }
            sets[kind].fill(0);
        }
        let bit = |open: &Open| number(&open.file) as usize;
        let end = watched.iter().map(|(.., open)| bit(open) + 1).max().unwrap_or(0);
        let mut hosts = [(); 3].map(|()| vec![0_u8; 8 * end.div_ceil(64)]);
        for (kind, _, open) in &watched {
            hosts[*kind][bit(open) / 8] |= 1 << (bit(open) % 8);
        }
        let [a, b, c] =
            hosts.each_mut().map(|set| Fixed(if end == 0 { 0 } else { address(set.as_mut_ptr()) }));
        let mask = [mask, 8];
        request.wait_for(
            request.number,
            &[Fixed(end as u64), a, b, c, Bytes(16), Fixed(address(&mask))],
        )?;

        watched.retain(|(kind, _, open)| is_set(&hosts[*kind], bit(open)));
        for (kind, own, _) in &watched {
            sets[*kind][own / 8] |= 1 << (own % 8);
        }
        for kind in (0..3).filter(|kind| places[*kind] != 0) {
            window.write_bytes(places[kind], &sets[kind])?;
        }
        Ok(watched.len() as u64)
    }
}

/// `wait` gets the address of the host's copy of the mask at `at`, or zero.
fn with_mask(request: &Request, at: u64, wait: impl FnOnce(u64) -> Served) -> Served {
    if at == 0 { wait(0) } else { wait(address(&read_mask(request, at)?)) }
}
