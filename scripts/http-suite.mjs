// Usage: node http-suite.mjs SUITE_FOLDER PROXY
import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:net'
import { resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'

const [suite, proxy] = process.argv.slice(2).map(path => resolve(path))

async function freePort () {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address()
  await promisify(server.close).call(server)
  return port
}

async function untilAnswering (url) {
  for (let tries = 0; tries < 100; tries++) {
    if (await fetch(url).then(response => response.status !== 502, () => false)) return
    await sleep(100)
  }
  throw new Error(`nothing answers at ${url}`)
}

// The suite's origin hands its port setting to listen() as it is, which would open every address.
const loopbackOnly = `data:text/javascript,import { Server } from 'node:http';
  const open = Server.prototype.listen;
  Server.prototype.listen = function (port) { return open.call(this, { port, host: '127.0.0.1' }) }`

const [originPort, proxyPort] = [await freePort(), await freePort()]
const base = `http://127.0.0.1:${proxyPort}`
const env = {
  ...process.env,
  npm_config_protocol: 'http',
  npm_config_port: originPort,
  npm_config_pidfile: `${suite}/origin.pid`,
  npm_config_base: base,
  npm_config_id: '',
  npm_package_config_id: ''
}
const servers = [
  spawn('node', ['--import', loopbackOnly, `${suite}/server/server.mjs`], { env, stdio: 'ignore' }),
  spawn(proxy, ['--listen', `127.0.0.1:${proxyPort}`, '--upstream', `http://127.0.0.1:${originPort}`], { stdio: 'ignore' })
]
let results
try {
  await untilAnswering(`${base}/state/none`)
  results = JSON.parse((await promisify(execFile)('node', [`${suite}/cli.mjs`], { env })).stdout)
} finally {
  servers.forEach(server => server.kill())
}

const { default: groups } = await import(`${suite}/tests/index.mjs`)
const tests = groups.flatMap(group => group.tests)
const holds = id => results[id] === true && (tests.find(test => test.id === id).depends_on ?? []).every(holds)
const score = { required: [0, 0], optimal: [0, 0] }
for (const { id, kind = 'required', browser_only: browserOnly } of tests) {
  if (browserOnly || !(kind in score)) continue
  score[kind][1]++
  if (holds(id)) score[kind][0]++
  else console.log(`fails: ${id} (${kind})`)
}
for (const [kind, [passed, all]] of Object.entries(score)) console.log(`${passed} of ${all} ${kind}`)
