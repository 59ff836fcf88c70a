defaults: [demo, _self_]
name: demo_captions
part: captions
