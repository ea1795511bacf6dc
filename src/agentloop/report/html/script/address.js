// What is on show is in the address, so that it can be sent to someone and survives a reload.
//
//   #runs?cause=other&sort=turns     the list, filtered
//   #r1a2b3c4d5e6f-0                 a run
//   #r1a2b3c4d5e6f-0-m58?find=text   its message 58; also -onset, and -e2 for what is no message

function readAddress() {
  const [path, query] = location.hash.slice(1).split("?");
  const [, run, key] = path.match(/^(r[0-9a-f]+-\d+)(?:-(.+))?$/) ?? [];
  return { path, run, key, options: Object.fromEntries(new URLSearchParams(query)) };
}

function addressOf(path, options = {}) {
  const query = new URLSearchParams(Object.entries(options).filter(([, value]) => value));
  return `#${path}${String(query) && "?"}${query}`;
}

const addressInRun = (run, key, find) => addressOf(key ? `${run}-${key}` : run, { find });

const copyLink = (address) => copy(new URL(address, location.href).href, "the link");

/**
 * Notes where the reader has got to, without adding a step to the browser's history.
 * `state` survives a reload, but is no part of a link that is sent to someone.
 */
function noteAddress(address, state = history.state) {
  try {
    history.replaceState(state, "", address);
  } catch {
    // Safari refuses when a held key asks too often. The next move notes it.
  }
}
