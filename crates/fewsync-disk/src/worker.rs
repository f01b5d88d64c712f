//! A thread that waits for the disk in place of futures. It starts when one first needs it.

use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::sync::{Condvar, Mutex, MutexGuard, thread};
use crate::{BackgroundErrors, Error, PerProcess};

type Task = Box<dyn FnOnce() + Send>;

/// Runs tasks in order. Where it may not or cannot start its thread, whoever posts a task runs it.
pub struct Worker<E> {
    name: &'static str,
    shared: Arc<Shared>,
    errors: Arc<BackgroundErrors<E>>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Task>,
    thread: Option<thread::JoinHandle<()>>,
    /// The thread that will run what is queued. It stays until the queue is empty.
    server: Option<thread::ThreadId>,
    may_run: bool,
}

impl<E: Display + From<Error> + Send + 'static> Worker<E> {
    /// Its thread, if it `may_run` one, is called `name`. Panics go to `errors`.
    pub fn new(name: &'static str, may_run: bool, errors: &Arc<BackgroundErrors<E>>) -> Self {
        let queue = Mutex::new(Queue { may_run, ..Queue::default() });
        let shared = Arc::new(Shared { queue, changed: Condvar::new() });
        Self { name, shared, errors: Arc::clone(errors) }
    }

    /// Wakes a future from the worker's thread, for a caller who holds locks.
    pub fn wake(&self, waker: Waker) {
        let errors = Arc::clone(&self.errors);
        self.post(Box::new(move || errors.wake([waker])));
    }

    /// `work` is done whether or not the answer is awaited. If it panics, the answer says so.
    /// An error that nobody awaits goes to the background errors.
    pub fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) -> Answer<T, E> {
        let errors = Arc::clone(&self.errors);
        let unclaimed = Box::new(move |error| errors.keep(error));
        let slot = Slot { outcome: None, waker: None, unclaimed: Some(unclaimed) };
        let slot = Arc::new(Mutex::new(slot));
        let answer = Answer(PerProcess::new(Arc::clone(&slot)));
        let (errors, span) = (Arc::clone(&self.errors), tracing::Span::current());
        self.post(Box::new(move || {
            let caught = errors.catch("an awaited call", || span.in_scope(work));
            let outcome = caught.inspect_err(|panic| errors.note(panic)).flatten();
            let mut slot = slot.lock();
            slot.outcome = Some(outcome);
            let waker = slot.waker.take();
            drop(slot);
            errors.wake(waker);
        }));
        answer
    }

    /// Answers once all the work that was asked for before is done, or at once on the worker's own thread.
    pub fn catch_up(&self) -> Answer<(), E> {
        let may_lag =
            self.shared.queue.lock().server.is_some_and(|id| id != thread::current().id());
        if may_lag { self.ask(|| Ok(())) } else { Answer::known(Ok(())) }
    }

    fn post(&self, task: Task) {
        let mut queue = self.shared.queue.lock();
        if queue.may_run && queue.server.is_none() {
            let (shared, builder) = (Arc::clone(&self.shared), thread::Builder::new());
            match builder.name(self.name.into()).spawn(move || shared.serve()) {
                Ok(thread) => {
                    (queue.server, queue.thread) = (Some(thread.thread().id()), Some(thread))
                }
                Err(error) => tracing::debug!(%error, "cannot start a thread, so a future blocks"),
            }
        }
        if queue.server.is_none() {
            drop(queue);
            return task();
        }
        queue.tasks.push_back(task);
        self.shared.changed.notify_one();
    }
}

impl<E> Worker<E> {
    /// Does what is queued, and ends the thread. A waker may call this on that very thread.
    pub fn stop(&self) {
        let mut queue = self.shared.queue.lock();
        queue.may_run = false;
        let (thread, server) = (queue.thread.take(), queue.server);
        drop(queue);
        self.shared.changed.notify_one();
        if server == Some(thread::current().id()) {
            self.shared.serve();
        }
        if let Some(thread) = thread {
            crate::sync::join_unless_current(thread);
        }
    }
}

impl<E> Drop for Worker<E> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<E> fmt::Debug for Worker<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(&self.name).finish()
    }
}

impl Shared {
    fn serve(&self) {
        let mut queue = self.queue.lock();
        loop {
            match queue.tasks.pop_front() {
                Some(task) => MutexGuard::unlocked(&mut queue, task),
                None if queue.may_run => self.changed.wait(&mut queue),
                None => break,
            }
        }
        queue.server = None;
    }
}

struct Slot<T, E> {
    outcome: Option<Result<T, E>>,
    waker: Option<Waker>,
    unclaimed: Option<Box<dyn FnOnce(E) + Send>>,
}

impl<T, E> Drop for Slot<T, E> {
    fn drop(&mut self) {
        if let (Some(Err(error)), Some(report)) = (self.outcome.take(), self.unclaimed.take()) {
            report(error);
        }
    }
}

/// The outcome of a task.
pub struct Answer<T, E>(PerProcess<Arc<Mutex<Slot<T, E>>>>);

impl<T, E> Answer<T, E> {
    /// One that needs no task.
    pub fn known(outcome: Result<T, E>) -> Self {
        let slot = Slot { outcome: Some(outcome), waker: None, unclaimed: None };
        Self(PerProcess::new(Arc::new(Mutex::new(slot))))
    }
}

impl<T, E: From<Error>> Future for Answer<T, E> {
    type Output = Result<T, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        PerProcess::owner(&self.0).check(Path::new(""))?;
        let mut slot = self.0.lock();
        let Some(outcome) = slot.outcome.take() else {
            slot.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(outcome)
    }
}

impl<T, E> Drop for Answer<T, E> {
    fn drop(&mut self) {
        if PerProcess::owner(&self.0).is_current() {
            let _waker = self.0.lock().waker.take();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn an_error_that_nobody_awaits_is_kept_whichever_side_lets_go_first() {
        let errors = Arc::new(BackgroundErrors::<Error>::new(Path::new("dir")));
        let refuse = || Err::<(), _>(Error::new(ErrorKind::Full, Path::new("dir"), "no room"));

        drop(Worker::new("test", false, &errors).ask(refuse));
        assert_eq!(errors.take_kept().unwrap_err().kind(), ErrorKind::Full);

        let (worker, (go, wait)) = (Worker::new("test", true, &errors), std::sync::mpsc::channel());
        drop(worker.ask(move || refuse().inspect_err(|_| wait.recv().unwrap())));
        go.send(()).unwrap();
        worker.stop();
        assert_eq!(errors.take_kept().unwrap_err().kind(), ErrorKind::Full);
        assert_eq!(errors.summary().0, 2);
    }

    #[test]
    fn a_stop_lets_no_queued_task_overtake_the_running_one() {
        let errors = Arc::new(BackgroundErrors::<Error>::new(Path::new("dir")));
        let (worker, (tell, told)) =
            (Worker::new("test", true, &errors), std::sync::mpsc::channel());
        for (number, millis) in [(1, 50), (2, 0)] {
            let tell = tell.clone();
            worker.post(Box::new(move || {
                tell.send(number).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(millis));
                tell.send(-number).unwrap();
            }));
        }
        assert_eq!(told.recv(), Ok(1));
        worker.stop();
        assert_eq!(Vec::from_iter(told.try_iter()), [-1, 2, -2]);
    }
}
