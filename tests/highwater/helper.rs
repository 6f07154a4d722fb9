//! A task that uses memory as its arguments say, such as `helper touch 200 sleep 1 free`. Sizes are in MiB.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use libc::{MAP_ANONYMOUS, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};

const PAGE: usize = 4096;

struct Mapping {
    start: *mut u8,
    length: usize,
}

impl Mapping {
    fn new(length: usize, access: i32, flags: i32, file: i32) -> Self {
        // SAFETY: a new mapping at an address of the kernel's choice touches no existing memory.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), length, access, flags, file, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        Self { start: start.cast(), length }
    }

    fn anonymous(mebibytes: &str, flags: i32) -> Self {
        Self::new(
            mebibytes.parse::<usize>().unwrap() << 20,
            PROT_READ | PROT_WRITE,
            flags | MAP_ANONYMOUS,
            -1,
        )
    }

    fn of(file: &File) -> Self {
        let length = usize::try_from(file.metadata().unwrap().len()).unwrap();
        Self::new(length, PROT_READ, MAP_SHARED, file.as_raw_fd())
    }

    fn locked(self) -> Self {
        // SAFETY: it changes no content.
        assert_eq!(unsafe { libc::mlock(self.start.cast(), self.length) }, 0);
        self
    }

    fn in_huge_pages(self) -> Self {
        // SAFETY: it changes no content.
        unsafe { libc::madvise(self.start.cast(), self.length, libc::MADV_HUGEPAGE) };
        self
    }

    /// Reads each page once, in a scattered order.
    fn look_up(&self) {
        let pages = self.length / PAGE;
        // SAFETY: each offset is inside the mapping.
        (0..pages).for_each(|n| _ = unsafe { self.start.add(n * 7919 % pages * PAGE).read_volatile() });
    }

    fn written(self) -> Self {
        // SAFETY: each offset is inside the mapping, which is writable.
        (0..self.length).step_by(PAGE).for_each(|at| unsafe { self.start.add(at).write_volatile(1) });
        self
    }

    /// Writes at a tenth of full speed or less, at which a pause is in time even on a machine that is overloaded.
    fn written_slowly(self) -> Self {
        for at in (0..self.length).step_by(PAGE) {
            // SAFETY: the offset is inside the mapping, which is writable.
            unsafe { self.start.add(at).write_volatile(1) };
            if at % (32 * PAGE) == 0 {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        self
    }

    fn read(self) -> Self {
        // SAFETY: each offset is inside the mapping.
        (0..self.length).step_by(PAGE).for_each(|at| _ = unsafe { self.start.add(at).read_volatile() });
        self
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing else points into it.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}

/// Adds a byte to a file every millisecond, for ever.
fn tick(name: &str) -> ! {
    let mut file = File::create(name).unwrap();
    loop {
        file.write_all(b".").unwrap();
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn main() -> ExitCode {
    let mut words = std::env::args().skip(1);
    let mut held = Vec::new();
    while let Some(step) = words.next() {
        let mut value = || words.next().unwrap();
        match step.as_str() {
            "touch" => held.push(Mapping::anonymous(&value(), MAP_PRIVATE).written()),
            "creep" => held.push(Mapping::anonymous(&value(), MAP_PRIVATE).written_slowly()),
            "tick" => tick(&value()),
            "share" => held.push(Mapping::anonymous(&value(), MAP_SHARED).written()),
            "reserve" => held.push(Mapping::anonymous(&value(), MAP_PRIVATE | MAP_NORESERVE)),
            "free" => held.clear(),
            "read" => _ = std::io::copy(&mut File::open(value()).unwrap(), &mut std::io::sink()).unwrap(),
            "map" => held.push(Mapping::of(&File::open(value()).unwrap()).read()),
            "lock" => held.push(Mapping::of(&File::open(value()).unwrap()).locked()),
            "look-up" => held.last().unwrap().look_up(),
            "huge" => held.push(Mapping::anonymous(&value(), MAP_PRIVATE).in_huge_pages().written()),
            "share-thrice" => {
                let file = tempfile::tempfile_in("/dev/shm").unwrap();
                file.set_len(value().parse::<u64>().unwrap() << 20).unwrap();
                held.extend([(); 3].map(|()| Mapping::of(&file).read()));
            }
            // SAFETY: this process has one thread.
            "fork" => assert!(unsafe { libc::fork() } >= 0),
            "odd-name" => fs::write("/proc/self/comm", b"a) R 1 (\xff").unwrap(),
            "sleep" => std::thread::sleep(Duration::from_secs_f64(value().parse().unwrap())),
            "mark" => fs::write(value(), "").unwrap(),
            "await" => {
                let file = value();
                while !Path::new(&file).exists() {
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
            other => panic!("there is no step `{other}`"),
        }
    }
    // SAFETY: it only reaps this process's own children.
    while unsafe { libc::wait(std::ptr::null_mut()) } > 0 {}
    ExitCode::SUCCESS
}
