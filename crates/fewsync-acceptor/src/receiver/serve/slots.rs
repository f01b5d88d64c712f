//! Replication slots of those who stream from a receiver. Each holds back its removal of old WAL.

use super::coded;
use crate::net::check_slot_name;
use crate::receiver::directory::{SharedDir, Slot};
use crate::{Lsn, Result};

const MOST_SLOTS: usize = 64;

/// One connection's use of the slots. Its temporary ones end with it.
pub(super) struct Slots<'a> {
    shared: &'a SharedDir,
    temporary: Vec<String>,
}

/// A slot that a stream is using.
pub(super) struct Held<'a>(&'a SharedDir, String);

fn own_name(word: &str) -> Result<String> {
    let name = word.to_ascii_lowercase();
    check_slot_name(&name).map(|()| name)
}

impl<'a> Slots<'a> {
    pub(super) fn new(shared: &'a SharedDir) -> Self {
        Self { shared, temporary: Vec::new() }
    }

    pub(super) fn create(
        &mut self,
        word: &str,
        is_temporary: bool,
        position: Option<Lsn>,
    ) -> Result<String> {
        let name = own_name(word)?;
        self.shared.with_state(|state| match state.slots.len() {
            _ if state.slots.contains_key(&name) => {
                Err(coded("42710", format!("replication slot \"{name}\" already exists")))
            }
            MOST_SLOTS.. => {
                Err(coded("53400", format!("all {MOST_SLOTS} replication slots are in use")))
            }
            _ => Ok(state
                .slots
                .insert(name.clone(), Slot { position, is_temporary, is_active: false })),
        })??;
        self.temporary.extend(is_temporary.then(|| name.clone()));
        self.shared.save().map(|()| name)
    }

    pub(super) fn read(&self, word: &str) -> Result<Option<Slot>> {
        let name = own_name(word)?;
        self.shared.with_state(|state| state.slots.get(&name).copied())
    }

    /// A slot that has reserved nothing begins to at `from`.
    pub(super) fn acquire(&self, word: &str, from: Lsn) -> Result<Held<'a>> {
        let name = own_name(word)?;
        self.shared.with_state(|state| {
            let slot = self.unused(&name, state.slots.get_mut(&name));
            slot.map(|slot| (slot.is_active, slot.position) = (true, slot.position.or(Some(from))))
        })??;
        Ok(Held(self.shared, name))
    }

    pub(super) fn remove(&mut self, word: &str) -> Result<()> {
        let name = own_name(word)?;
        self.shared.with_state(|state| {
            self.unused(&name, state.slots.get_mut(&name))?;
            Result::Ok(state.slots.remove(&name))
        })??;
        self.temporary.retain(|own| *own != name);
        self.shared.save()
    }

    fn unused<'s>(&self, name: &String, slot: Option<&'s mut Slot>) -> Result<&'s mut Slot> {
        match slot {
            None => Err(coded("42704", format!("replication slot \"{name}\" does not exist"))),
            Some(slot)
                if slot.is_active || (slot.is_temporary && !self.temporary.contains(name)) =>
            {
                Err(coded("55006", format!("replication slot \"{name}\" is active")))
            }
            Some(slot) => Ok(slot),
        }
    }
}

impl Drop for Slots<'_> {
    fn drop(&mut self) {
        let _ = self
            .shared
            .with_state(|state| state.slots.retain(|name, _| !self.temporary.contains(name)));
    }
}

impl Held<'_> {
    fn change(&self, change: impl FnOnce(&mut Slot)) {
        let _ = self.0.with_state(|state| state.slots.get_mut(&self.1).map(change));
    }

    pub(super) fn advance(&self, position: Lsn) {
        self.change(|slot| slot.position = Some(position));
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.change(|slot| slot.is_active = false);
    }
}
