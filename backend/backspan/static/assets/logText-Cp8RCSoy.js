var e=/\x1b\[[0-9;?]*[A-Za-z]/g,t=/^backspan: (.*)$/gm;function n(t){return t.replace(e,``).split(`
`).map(e=>e.split(`\r`).findLast(Boolean)??``).join(`
`)}var r=e=>[...e.matchAll(t)].at(-1)?.[1];export{n,r as t};