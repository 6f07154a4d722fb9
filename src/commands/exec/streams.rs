//! Gives the command this process's open files, and notices whether it has read or written any.
//!
//! Input is never relayed: a relay reads ahead, and would eat what the caller meant for the next command.
//! Output that others share, such as make's, is relayed, since only then is it known who wrote.

use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

use crate::descriptors::inherited_descriptors;

/// The means of detecting that one file was used.
enum Detector {
    /// A regular file, and where its offset stood.
    Offset(File, u64),
    /// A watch that has an event once any process has used a pipe or a terminal.
    Events(Inotify),
    Relay(Relay),
    /// Use of the file cannot be detected.
    Unknown,
}

/// The detectors for all the files that were handed to the command.
pub struct Handover(Vec<Detector>);

impl Handover {
    /// Sets up the detectors. Also returns the files for the command, each with the descriptor number that it is to
    /// have there.
    pub fn prepare() -> io::Result<(Self, Vec<(RawFd, OwnedFd)>)> {
        let own = |fd: std::os::fd::BorrowedFd| fd.try_clone_to_owned().map(File::from);
        let (stdin, stdout, stderr) =
            (own(io::stdin().as_fd())?, own(io::stdout().as_fd())?, own(io::stderr().as_fd())?);
        let identity = |file: &File| file.metadata().map(|file| (file.dev(), file.ino()));
        let is_one_stream = identity(&stdout)? == identity(&stderr)?;
        let mut detectors = Vec::new();
        let out = output(stdout, &mut detectors)?;
        // One relay for both keeps their lines in order.
        let err = if is_one_stream { out.try_clone()? } else { output(stderr, &mut detectors)? };
        let mut files = vec![(1, out), (2, err)];
        let others = inherited_descriptors().into_iter().map(|fd| (fd.as_raw_fd(), File::from(fd)));
        for (number, file) in [(0, stdin)].into_iter().chain(others) {
            detectors.extend(watch(&file)?);
            files.push((number, file.into()));
        }
        Ok((Self(detectors), files))
    }

    /// Returns whether the command has used any of the files. In doubt it returns true.
    pub fn was_used(&self) -> bool {
        self.0.iter().any(|detector| match detector {
            Detector::Offset(file, offset) => (&*file).stream_position().ok() != Some(*offset),
            Detector::Events(inotify) => is_readable(inotify),
            // The order matters, because the relay sets its flag before it empties the pipe.
            Detector::Relay(relay) => {
                relay.source.upgrade().is_some_and(|source| is_readable(&*source))
                    || relay.used.load(Ordering::SeqCst)
            }
            Detector::Unknown => true,
        })
    }

    /// Passes on the last of the output of a command that has ended.
    pub fn finish(self) {
        for detector in self.0 {
            if let Detector::Relay(Relay { stop, thread, .. }) = detector {
                drop(stop);
                _ = thread.join();
            }
        }
    }
}

fn is_readable(file: impl AsFd) -> bool {
    poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0)
}

/// Returns a detector for a file, or `None` for a device like /dev/null, whose use has no effect.
fn watch(mut file: &File) -> io::Result<Option<Detector>> {
    let kind = file.metadata()?.file_type();
    if kind.is_file() {
        return Ok(Some(Detector::Offset(file.try_clone()?, file.stream_position()?)));
    }
    if kind.is_dir() || (kind.is_char_device() && !file.is_terminal()) {
        return Ok(None);
    }
    // What happens at a pipe's other end is not the command's doing.
    let is_for_writing =
        OFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GETFL)?) & OFlag::O_ACCMODE == OFlag::O_WRONLY;
    let event = if is_for_writing { AddWatchFlags::IN_MODIFY } else { AddWatchFlags::IN_ACCESS };
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let inotify = Inotify::init(InitFlags::IN_CLOEXEC)
        .and_then(|inotify| inotify.add_watch(path.as_str(), event).map(|_| inotify));
    // `recv` on a socket makes no event.
    Ok(Some(inotify.ok().filter(|_| !kind.is_socket()).map_or(Detector::Unknown, Detector::Events)))
}

/// Returns what the command gets in place of stdout or stderr: the file itself, or the input of a relay to it.
fn output(file: File, detectors: &mut Vec<Detector>) -> io::Result<OwnedFd> {
    let metadata = file.metadata()?;
    // An empty file is the command's own `> file`, which it may want to seek in.
    if (metadata.is_file() && metadata.len() == 0)
        || (metadata.file_type().is_char_device() && !file.is_terminal())
    {
        detectors.extend(watch(&file)?);
        return Ok(file.into());
    }
    let (source, given) = if file.is_terminal() {
        terminal_like(&file)?
    } else {
        io::pipe().map(|(read, write)| (read.into(), write.into()))?
    };
    detectors.push(Detector::Relay(Relay::start(source.into(), file)?));
    Ok(given)
}

/// Opens both ends of a new terminal of the same size, which passes bytes through unchanged.
fn terminal_like(terminal: &File) -> io::Result<(OwnedFd, OwnedFd)> {
    let size = console::Term::read_write_pair(terminal.try_clone()?, terminal.try_clone()?).size();
    let pair = openpty(&Winsize { ws_row: size.0, ws_col: size.1, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
    let mut modes = tcgetattr(&pair.slave)?;
    cfmakeraw(&mut modes);
    tcsetattr(&pair.slave, SetArg::TCSANOW, &modes)?;
    // openpty does not set close-on-exec, and a clone does.
    Ok((pair.master.try_clone()?, pair.slave.try_clone()?))
}

/// A thread that copies the command's output to its real destination, and notes whether there was any.
struct Relay {
    source: std::sync::Weak<File>,
    used: Arc<AtomicBool>,
    /// Closing this pipe ends the relay, once the source is empty.
    stop: PipeWriter,
    thread: JoinHandle<()>,
}

impl Relay {
    fn start(source: File, mut sink: File) -> io::Result<Self> {
        let source = Arc::new(source);
        let used = Arc::new(AtomicBool::new(false));
        let (stopped, stop) = io::pipe()?;
        let (weak, flag) = (Arc::downgrade(&source), used.clone());
        // If the sink closes, so does the source, and the command gets its SIGPIPE as it would have.
        let mut copy = move || -> io::Result<()> {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let mut both = [source.as_fd(), stopped.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
                if poll(&mut both, PollTimeout::NONE).is_err() {
                    continue;
                }
                if !is_readable(&*source) {
                    return Ok(());
                }
                flag.store(true, Ordering::SeqCst);
                match (&*source).read(&mut buffer)? {
                    0 => return Ok(()),
                    count => sink.write_all(&buffer[..count])?,
                }
            }
        };
        Ok(Self { source: weak, used, stop, thread: std::thread::Builder::new().spawn(move || _ = copy())? })
    }
}
