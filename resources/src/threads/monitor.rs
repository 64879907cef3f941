//! The threads that are watched, and the sum over them.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Builder;

use super::cache::Cache;
use super::thread::Thread;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Thread>>> = const { RefCell::new(None) };
}

/// The watched threads at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadStats {
    /// Those that have started and not stopped.
    pub alive: usize,
    /// Those of them that have work.
    pub busy: usize,
    /// What all have used, stopped ones too. It never falls. A live thread's part is counted in the
    /// kernel's ticks, usually of 10 ms.
    pub cpu_time: Duration,
}

/// Watches the threads of Tokio runtimes. Clones are the same monitor.
#[derive(Clone)]
pub struct ThreadMonitor(Arc<Shared>);

struct Shared {
    epoch: Instant,
    cache: Cache,
    threads: Mutex<Threads>,
}

#[derive(Clone, Default)]
struct Threads {
    alive: Vec<Arc<Thread>>,
    cpu_time_of_stopped: Duration,
}

impl ThreadMonitor {
    /// The monitor of this process's reader threads.
    pub fn process() -> &'static Self {
        static PROCESS: LazyLock<ThreadMonitor> = LazyLock::new(ThreadMonitor::default);
        &PROCESS
    }

    /// Watches the threads of the multi-threaded runtime that `builder` builds. It takes the
    /// builder's `on_thread_start`, `on_thread_stop`, `on_thread_park` and `on_thread_unpark`.
    pub fn watch<'a>(&self, builder: &'a mut Builder) -> &'a mut Builder {
        let (for_start, for_stop) = (self.clone(), self.clone());
        builder
            .on_thread_start(move || for_start.add_current())
            .on_thread_stop(move || for_stop.remove_current())
            .on_thread_park(|| set_parked(true))
            .on_thread_unpark(|| set_parked(false))
    }

    /// A sample at most a second old. A hit takes no lock and allocates nothing. On a miss one
    /// caller [measures](Self::measure), and any others wait for it.
    pub fn sample(&self) -> ThreadStats {
        self.0.cache.get(self.0.epoch.elapsed(), || self.measure())
    }

    /// A new sample, which costs a few system calls for each thread.
    pub fn measure(&self) -> ThreadStats {
        let threads = self.0.threads.lock().clone();
        let mut stats = ThreadStats {
            alive: threads.alive.len(),
            busy: 0,
            cpu_time: threads.cpu_time_of_stopped,
        };
        for thread in threads.alive {
            let (is_busy, cpu_time) = thread.observe();
            stats.busy += usize::from(is_busy);
            stats.cpu_time += cpu_time;
        }
        stats
    }

    fn add_current(&self) {
        let thread = Arc::new(Thread::current());
        CURRENT.set(Some(thread.clone()));
        self.0.threads.lock().alive.push(thread);
    }

    fn remove_current(&self) {
        let Some(thread) = CURRENT.take() else {
            return;
        };
        let mut threads = self.0.threads.lock();
        threads.alive.retain(|other| !Arc::ptr_eq(other, &thread));
        threads.cpu_time_of_stopped += thread.own_cpu_time();
    }
}

impl Default for ThreadMonitor {
    /// A monitor apart from the process's, which watches nothing yet.
    fn default() -> Self {
        Self(Arc::new(Shared {
            epoch: Instant::now(),
            cache: Cache::default(),
            threads: Mutex::default(),
        }))
    }
}

fn set_parked(is_parked: bool) {
    CURRENT.with_borrow(|thread| {
        if let Some(thread) = thread {
            thread.set_parked(is_parked);
        }
    });
}
