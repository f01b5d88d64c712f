//! The table on a store that has only a map. The first byte of a key says what the entry is.
//!
//! A unique index maps a value to the row's key, so that a check is a lookup, which a Bloom filter can answer.

use super::{User, Users, Uuid};
use crate::kv::{KvEngine, Reader};
use crate::{Error, Result};

/// Indexes have their numbers.
const ROW: u8 = 9;

pub(super) struct InMap<'a>(pub(super) &'a dyn KvEngine);

fn row_key(id: Uuid) -> Vec<u8> {
    [&[ROW], &id[..]].concat()
}

fn index_keys(user: &User) -> [Vec<u8>; 4] {
    [
        [&[0], user.email.as_bytes()].concat(),
        [&[1], &user.token[..]].concat(),
        [&[2], &user.city.to_be_bytes()[..], &user.id].concat(),
        [&[3], &user.joined.to_be_bytes()[..], &user.id].concat(),
    ]
}

fn encode(user: &User) -> Vec<u8> {
    let numbers = [user.city, user.joined, user.logins].map(i64::to_le_bytes);
    let (email, profile) = (user.email.as_bytes(), user.profile.as_bytes());
    [&user.token[..], numbers.as_flattened(), &[email.len() as u8], email, profile].concat()
}

fn decode(id: Uuid, value: &[u8]) -> Option<User> {
    let (&token, rest) = value.split_first_chunk()?;
    let (numbers, rest) = rest.split_at_checked(24)?;
    let [city, joined, logins] = numbers.as_chunks().0.first_chunk()?.map(i64::from_le_bytes);
    let (&length, rest) = rest.split_first()?;
    let (email, profile) = rest.split_at_checked(length.into())?;
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).ok();
    Some(User { id, email: text(email)?, token, city, joined, logins, profile: text(profile)? })
}

fn get(reader: &mut dyn Reader, id: Uuid) -> Result<Option<User>> {
    let mut found = None;
    reader.get(&row_key(id), &mut |_, value| {
        found = Some(decode(id, value).ok_or_else(|| Error::Wrong("a row is malformed".into()))?);
        Ok(())
    })?;
    Ok(found)
}

/// There is one writer, so nothing changes between a view and the commit that follows it.
impl Users for InMap<'_> {
    fn insert(&mut self, rows: &[User]) -> Result<bool> {
        let keys = Vec::from_iter(rows.iter().map(|user| (row_key(user.id), index_keys(user))));
        let mut is_taken = false;
        self.0.read(&mut |reader| {
            let mut unique = keys.iter().flat_map(|(row, [email, token, ..])| [row, email, token]);
            unique.try_for_each(|key| {
                reader.get(key, &mut |_, _| {
                    is_taken = true;
                    Ok(())
                })
            })
        })?;
        if is_taken {
            return Ok(false);
        }
        self.0.write(false, &mut |writer| {
            for (user, (row, [email, token, city, joined])) in rows.iter().zip(&keys) {
                let (value, id) = (encode(user), &user.id[..]);
                let entries =
                    [(row, &value[..]), (email, id), (token, id), (city, &[]), (joined, &[])];
                entries.into_iter().try_for_each(|(key, value)| writer.put(key, value))?;
            }
            Ok(())
        })?;
        Ok(true)
    }

    fn log_in(&mut self, ids: &[Uuid]) -> Result<()> {
        let mut rows = Vec::new();
        self.0.read(&mut |reader| {
            for id in ids {
                let user =
                    get(reader, *id)?.ok_or_else(|| Error::Wrong("a row is missing".into()))?;
                rows.push(User { logins: user.logins + 1, ..user });
            }
            Ok(())
        })?;
        self.0.write(false, &mut |writer| {
            rows.iter().try_for_each(|user| writer.put(&row_key(user.id), &encode(user)))
        })
    }

    fn get(&mut self, id: Uuid) -> Result<Option<User>> {
        let mut found = None;
        self.0.read(&mut |reader| get(reader, id).map(|user| found = user))?;
        Ok(found)
    }

    fn count(&mut self, index: usize) -> Result<u64> {
        let (mut count, kind) = (0, [index as u8]);
        self.0.read(&mut |reader| {
            reader.scan(&kind, usize::MAX, &mut |key, _| {
                count += u64::from(key.starts_with(&kind));
                Ok(())
            })
        })?;
        Ok(count)
    }
}
