//! Lets handles use a transaction without borrowing it.
//!
//! A transaction that has given out no such handle needs no mutex. Once it has, its session moves
//! behind one, which each call holds from start to end.

use std::sync::{Arc, Weak};

use fewsync_disk::PerProcess;
use fewsync_disk::sync::Mutex;

use super::{Canceller, Session};
use crate::version::{PinnedVersion, Resources};
use crate::{Error, ErrorKind, Result};

/// `None` once the transaction has ended.
type Slot = Mutex<Option<Session>>;

/// A transaction's session. Exactly one of the two fields is set.
pub(crate) struct SessionCell {
    own: Option<Session>,
    shared: Option<Owner>,
}

/// Ends a shared session when the transaction is dropped, even if handles are using it.
struct Owner {
    slot: Arc<Slot>,
    link: Link,
    canceller: Canceller,
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.link.resources.store.process.is_current() {
            // A handle may be waiting for a lock, with the mutex held.
            self.canceller.end_waits();
            let session = self.slot.lock().take();
            drop(session);
        }
    }
}

/// How a tree or table reaches its transaction.
pub(crate) enum SessionRef<'a> {
    Borrowed(&'a mut Session),
    Shared(Link),
}

pub(crate) struct Link {
    slot: Weak<Slot>,
    resources: PerProcess<Arc<Resources>>,
}

fn ended() -> Error {
    Error::new(ErrorKind::Closed, "the transaction that this handle belongs to has ended")
}

impl Link {
    fn duplicate(&self) -> Self {
        let resources =
            PerProcess::owned_by(PerProcess::owner(&self.resources), Arc::clone(&self.resources));
        Self { slot: Weak::clone(&self.slot), resources }
    }

    /// A forked child must not take the mutex.
    fn slot(&self) -> Result<Arc<Slot>> {
        self.resources.store.check_process()?;
        self.slot.upgrade().ok_or_else(ended)
    }

    fn read<T>(&self, read: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        read(self.slot()?.lock().as_ref().ok_or_else(ended)?)
    }
}

impl SessionCell {
    pub(crate) fn new(session: Session) -> Self {
        Self { own: Some(session), shared: None }
    }

    fn link(&self) -> &Link {
        &self.shared.as_ref().expect("a session that is not its own is shared").link
    }

    #[inline]
    pub(crate) fn borrow(&mut self) -> SessionRef<'_> {
        match self {
            Self { own: Some(session), .. } => SessionRef::Borrowed(session),
            shared => SessionRef::Shared(shared.link().duplicate()),
        }
    }

    pub(crate) fn share(&mut self) -> SessionRef<'static> {
        if let Some(session) = self.own.take() {
            let (resources, canceller) = (Arc::clone(session.resources()), session.canceller());
            let slot = Arc::new(Mutex::new(Some(session)));
            let resources = PerProcess::owned_by(resources.store.process, resources);
            let link = Link { slot: Arc::downgrade(&slot), resources };
            self.shared = Some(Owner { slot, link, canceller });
        }
        SessionRef::Shared(self.link().duplicate())
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        match &self.own {
            Some(session) => read(session),
            None => self.link().read(read),
        }
    }

    /// Takes the session from its handles.
    pub(crate) fn into_inner(mut self) -> Result<Session> {
        match self.own.take() {
            Some(session) => Ok(session),
            None => {
                let session = self.link().slot()?.lock().take().ok_or_else(ended)?;
                // The session goes on to commit, so dropping the owner must leave its locks alone.
                if let Some(owner) = &mut self.shared {
                    owner.canceller = Canceller::NONE;
                }
                Ok(session)
            }
        }
    }
}

impl SessionRef<'_> {
    /// Whether the schema may have changed since the last call.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self, Self::Shared(_))
    }

    #[inline(always)]
    pub(crate) fn with<T>(&mut self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let (slot, mut guard);
        let session = match self {
            Self::Borrowed(session) => &mut **session,
            Self::Shared(link) => {
                slot = link.slot()?;
                guard = slot.lock();
                guard.as_mut().ok_or_else(ended)?
            }
        };
        work(session)
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        match self {
            Self::Borrowed(session) => read(session),
            Self::Shared(link) => link.read(read),
        }
    }

    /// A version whose every read fails, for a view of what is gone.
    pub(crate) fn ended_version(&self) -> Arc<PinnedVersion> {
        PinnedVersion::ended(match self {
            Self::Borrowed(session) => session.resources(),
            Self::Shared(link) => &link.resources,
        })
    }
}
