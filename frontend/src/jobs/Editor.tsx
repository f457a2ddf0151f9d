import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { pythonLanguage } from "@codemirror/lang-python";
import { bracketMatching, indentUnit, syntaxHighlighting } from "@codemirror/language";
import { EditorView, keymap, lineNumbers } from "@codemirror/view";
import { useEffect, useEffectEvent, useRef } from "react";
import { highlighter } from "../source/highlight";

export function Editor({ text, onChange }: { text: string; onChange: (text: string) => void }) {
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const changed = useEffectEvent(onChange);

  useEffect(() => {
    const editor = new EditorView({
      parent: host.current!,
      extensions: [
        lineNumbers(),
        history(),
        bracketMatching(),
        indentUnit.of("    "),
        keymap.of([...defaultKeymap, ...historyKeymap, indentWithTab]),
        pythonLanguage,
        syntaxHighlighting(highlighter),
        EditorView.contentAttributes.of({ "aria-label": "Script", tabindex: "0" }),
        EditorView.updateListener.of((update) => update.docChanged && changed(update.state.doc.toString())),
      ],
    });
    view.current = editor;
    return () => editor.destroy();
  }, []);

  // As an edit, so that choosing an example can be undone.
  useEffect(() => {
    const doc = view.current!.state.doc;
    if (doc.toString() !== text) view.current!.dispatch({ changes: { from: 0, to: doc.length, insert: text } });
  }, [text]);

  return <div ref={host} className="editor" />;
}
