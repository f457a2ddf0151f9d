// Fetches and holds tiles. Painting takes what is here and never waits.
import { api, dataOf, type Schemas } from "../api/client";
import type { TimeWindow } from "./window";

const MOST_TILES = 200;
const COARSEST_LEVEL = 50;

/** A tile, and the stretch that it should be painted in. */
export interface Patch extends TimeWindow {
  tile: Schemas["Tile"];
  bucketNs: number;
}

export class Tiles {
  private readonly held = new Map<string, Schemas["Tile"] | "asked">();

  constructor(
    private readonly runId: string,
    private readonly rank: number | null,
    private readonly layout: Schemas["Layout"],
    private readonly onChange: (error: Error | null) => void,
  ) {}

  patches(window: TimeWindow, widthPx: number): Patch[] {
    const { level, indexes } = this.cover(window, widthPx);
    return indexes.flatMap((index) => {
      const stretch = { fromNs: index * this.tileNs(level), toNs: (index + 1) * this.tileNs(level) };
      for (let coarser = level; coarser <= COARSEST_LEVEL; coarser++) {
        const tile = this.held.get(`${coarser}/${Math.floor(index / 2 ** (coarser - level))}`);
        if (typeof tile === "object") return [{ ...stretch, tile, bucketNs: 2 ** coarser }];
      }
      return [];
    });
  }

  isComplete(window: TimeWindow, widthPx: number): boolean {
    const { level, indexes } = this.cover(window, widthPx);
    return indexes.every((index) => typeof this.held.get(`${level}/${index}`) === "object");
  }

  /** Asks for the window's tiles and one more on each side, so that a short pan finds its data. */
  request(window: TimeWindow, widthPx: number): void {
    const { level, indexes } = this.cover(window, widthPx, 1);
    for (const index of indexes) {
      const key = `${level}/${index}`;
      const known = this.held.get(key);
      // A map keeps the order of insertion, so the first key is the least recently used.
      this.held.delete(key);
      this.held.set(key, known ?? "asked");
      if (!known) void this.load(key, level, index);
    }
    for (const key of [...this.held.keys()].slice(0, -MOST_TILES)) this.held.delete(key);
  }

  private async load(key: string, level: number, index: number): Promise<void> {
    try {
      const path = { run_id: this.runId, level, index };
      this.held.set(
        key,
        await dataOf(
          api.GET("/api/v1/runs/{run_id}/timeline/{level}/{index}", { params: { path, query: { rank: this.rank } } }),
        ),
      );
      this.onChange(null);
    } catch (error) {
      this.held.delete(key);
      this.onChange(error as Error);
    }
  }

  private tileNs(level: number): number {
    return this.layout.buckets_per_tile * 2 ** level;
  }

  private cover({ fromNs, toNs }: TimeWindow, widthPx: number, margin = 0): { level: number; indexes: number[] } {
    const level = Math.min(Math.max(Math.ceil(Math.log2((toNs - fromNs) / widthPx)), 0), COARSEST_LEVEL);
    const indexAt = (ns: number) => Math.floor(ns / this.tileNs(level));
    const first = Math.max(indexAt(fromNs) - margin, 0);
    const last = Math.min(indexAt(toNs) + margin, indexAt(this.layout.duration_ns));
    return { level, indexes: Array.from({ length: last - first + 1 }, (_, offset) => first + offset) };
  }
}
