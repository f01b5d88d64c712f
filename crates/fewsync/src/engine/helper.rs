//! A thread that waits for the disk in place of futures. It starts when one first needs it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fewsync_disk::sync::{Condvar, Mutex, MutexGuard, thread};

use crate::Result;

type Task = Box<dyn FnOnce() + Send>;

pub(super) struct Helper(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Task>,
    thread: Option<thread::JoinHandle<()>>,
    /// Without a thread, whoever posts a task runs it.
    may_run: bool,
}

impl Helper {
    pub(super) fn new(may_run: bool) -> Self {
        let queue = Mutex::new(Queue { may_run, ..Queue::default() });
        Self(Arc::new(Shared { queue, changed: Condvar::new() }))
    }

    pub(super) fn post(&self, task: impl FnOnce() + Send + 'static) {
        let mut queue = self.0.queue.lock();
        if queue.may_run && queue.thread.is_none() {
            let (shared, builder) = (Arc::clone(&self.0), thread::Builder::new());
            queue.thread = builder.name("fewsync-async".into()).spawn(move || shared.serve()).ok();
        }
        if queue.thread.is_none() {
            drop(queue);
            return task();
        }
        queue.tasks.push_back(Box::new(task));
        self.0.changed.notify_one();
    }

    /// `work` is done whether or not the answer is awaited.
    pub(super) fn ask(&self, work: impl FnOnce() -> Result<()> + Send + 'static) -> Answer {
        let slot = Arc::new(Mutex::new(Slot::default()));
        let (answer, span) = (Answer(Arc::clone(&slot)), tracing::Span::current());
        self.post(move || {
            let outcome = span.in_scope(work);
            let mut slot = slot.lock();
            slot.outcome = Some(outcome);
            let waker = slot.waker.take();
            drop(slot);
            waker.into_iter().for_each(Waker::wake);
        });
        answer
    }

    /// Does what is queued, and ends the thread. A waker may call this on that very thread.
    pub(super) fn stop(&self) {
        let mut queue = self.0.queue.lock();
        queue.may_run = false;
        let (tasks, thread) = (std::mem::take(&mut queue.tasks), queue.thread.take());
        drop(queue);
        self.0.changed.notify_one();
        tasks.into_iter().for_each(|task| task());
        if let Some(thread) = thread.filter(|t| t.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn serve(&self) {
        let mut queue = self.queue.lock();
        while queue.may_run {
            match queue.tasks.pop_front() {
                Some(task) => MutexGuard::unlocked(&mut queue, task),
                None => self.changed.wait(&mut queue),
            }
        }
    }
}

#[derive(Default)]
struct Slot {
    outcome: Option<Result<()>>,
    waker: Option<Waker>,
}

/// The outcome of a task.
pub(crate) struct Answer(Arc<Mutex<Slot>>);

impl Answer {
    pub(super) fn known(outcome: Result<()>) -> Self {
        Self(Arc::new(Mutex::new(Slot { outcome: Some(outcome), waker: None })))
    }
}

impl Future for Answer {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let mut slot = self.0.lock();
        let Some(outcome) = slot.outcome.take() else {
            slot.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(outcome)
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        let _waker = self.0.lock().waker.take();
    }
}
