BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE cost_kinds (
	id INTEGER NOT NULL, 
	ops TEXT NOT NULL, 
	dtypes TEXT NOT NULL, 
	backend TEXT NOT NULL, 
	backend_version TEXT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	precision TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	source TEXT NOT NULL, 
	CONSTRAINT pk_cost_kinds PRIMARY KEY (id)
);
INSERT INTO "cost_kinds" VALUES(1080442072127341549,'','','example','1','5148ad1a0380e8ea',1,'fp32','ok','reported');
INSERT INTO "cost_kinds" VALUES(4356740002182721641,'Relu','float32','onnxruntime','1.32.0','a585f2afa19e1bb8',1,'fp32','ok','measured');
INSERT INTO "cost_kinds" VALUES(4767489995259978497,'MatMul+Relu','float32','onnxruntime','1.32.0','a585f2afa19e1bb8',1,'fp32','ok','measured');
INSERT INTO "cost_kinds" VALUES(5029434955665496847,'MatMul','float32','c','c1f5ac3fc2b7+18ee11c6','a585f2afa19e1bb8',1,'fp32','ok','measured');
INSERT INTO "cost_kinds" VALUES(7079107621307307559,'','','example','1','3f4b949696092741',1,'fp32','ok','reported');
CREATE TABLE cost_stamps (
	prefix TEXT NOT NULL, 
	serial BIGINT NOT NULL, 
	stamp TEXT NOT NULL, 
	CONSTRAINT pk_cost_stamps PRIMARY KEY (prefix)
);
INSERT INTO "cost_stamps" VALUES('988',6,'d0a9d29f7caad2bd');
INSERT INTO "cost_stamps" VALUES('e6a',6,'d0a9d29f7caad2bd');
INSERT INTO "cost_stamps" VALUES('5a2',6,'d0a9d29f7caad2bd');
INSERT INTO "cost_stamps" VALUES('000',6,'d0a9d29f7caad2bd');
INSERT INTO "cost_stamps" VALUES('111',6,'d0a9d29f7caad2bd');
CREATE TABLE costs (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	schedule TEXT NOT NULL, 
	graph_id TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	cost_ns BIGINT, 
	spread_ns BIGINT, 
	tolerance DOUBLE NOT NULL, 
	samples INTEGER NOT NULL, 
	detail TEXT NOT NULL, 
	backend TEXT NOT NULL, 
	backend_version TEXT NOT NULL, 
	ops TEXT NOT NULL, 
	signature TEXT NOT NULL, 
	family TEXT NOT NULL, 
	shapes TEXT NOT NULL, 
	flops BIGINT NOT NULL, 
	traffic_bytes BIGINT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	precision TEXT NOT NULL, 
	source TEXT NOT NULL, 
	job_id TEXT, 
	created_ms BIGINT NOT NULL, 
	expires_ms BIGINT, 
	kind BIGINT NOT NULL, 
	shape_bits BIGINT NOT NULL, 
	elements BIGINT NOT NULL, 
	CONSTRAINT pk_costs PRIMARY KEY (id), 
	CONSTRAINT uq_costs_key_schedule_graph_id UNIQUE ("key", schedule, graph_id)
);
INSERT INTO "costs" VALUES(1,'98821bec103faf5aeda1c7204c5ea8c8cc71d277a82d77bb3328cf80f46211b1','{}','','ok',28319,5770,0.0001,31,'','onnxruntime','1.32.0','MatMul+Relu','float32[2,8] -> float32[2,4]','1e6c22c8135e7af8','[[2,8],[8,4],[2,4]]',128,224,'a585f2afa19e1bb8',1,'fp32','measured','3c7ec06f113544b88c0eed6b30326d30',1798284357025,NULL,4767489995259978497,1468332085491550212,56);
INSERT INTO "costs" VALUES(2,'e6a1e1622bf4965176706acade7edaa946de849c6d384f52e437e9d6fb89a447','{}','','ok',18276,954,0.0001,31,'','onnxruntime','1.32.0','Relu','float32[2,4] -> float32[2,4]','fc3437fd2c30a61f','[[2,4],[2,4]]',0,64,'a585f2afa19e1bb8',1,'fp32','measured','3c7ec06f113544b88c0eed6b30326d30',1798284357069,NULL,4356740002182721641,1161946296047650816,16);
INSERT INTO "costs" VALUES(3,'5a28ddc013f03afb14e4c07e093b03d9a50bfde5db550ab061d45ebd4eef395b','{"block_kb":256,"rows":2,"vectors":1}','','ok',72,1,0.0001,31,'','c','c1f5ac3fc2b7+18ee11c6','MatMul','float32[2,8] -> float32[2,4]','359ee364a2be5961','[[2,8],[8,4],[2,4]]',128,224,'a585f2afa19e1bb8',1,'fp32','measured','3c7ec06f113544b88c0eed6b30326d30',1798284357104,NULL,5029434955665496847,1468332085491550212,56);
INSERT INTO "costs" VALUES(4,'0000000000000000000000000000000000000000000000000000000000000000','null','','ok',1500,NULL,0.0,0,'','example','1','','','','[]',0,0,'3f4b949696092741',1,'fp32','reported',NULL,1798284360202,NULL,7079107621307307559,0,0);
CREATE TABLE devices (
	fingerprint TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	model TEXT NOT NULL, 
	isa TEXT NOT NULL, 
	details TEXT NOT NULL, 
	CONSTRAINT pk_devices PRIMARY KEY (fingerprint)
);
INSERT INTO "devices" VALUES('a585f2afa19e1bb8','cpu','Intel(R) Xeon(R) Processor @ 2.00GHz','avx512','{"machine":"x86_64","system":"Linux"}');
INSERT INTO "devices" VALUES('3f4b949696092741','cpu','Example','avx2','{}');
INSERT INTO "devices" VALUES('5148ad1a0380e8ea','cpu','Withdrawn','avx2','{}');
CREATE TABLE graphs (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	model TEXT NOT NULL, 
	weights TEXT NOT NULL, 
	size BIGINT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_graphs PRIMARY KEY (id)
);
INSERT INTO "graphs" VALUES('cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','model.onnx','0cd081baf6bed15a320b53ef58049a9b4132881d24a08d76b1b5c48bee7fb771','{}',248,1798284355044);
CREATE TABLE job_events (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	event TEXT NOT NULL, 
	data TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_job_events PRIMARY KEY (id), 
	CONSTRAINT fk_job_events_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "job_events" VALUES(1,'3c7ec06f113544b88c0eed6b30326d30','state','{"state":"queued"}',1798284355104);
INSERT INTO "job_events" VALUES(2,'3c7ec06f113544b88c0eed6b30326d30','state','{"state":"running"}',1798284355189);
INSERT INTO "job_events" VALUES(3,'3c7ec06f113544b88c0eed6b30326d30','progress','{"stage":"prepare","message":"importing the model and running the reference","done":null,"total":null,"best_us":null}',1798284355693);
INSERT INTO "job_events" VALUES(4,'3c7ec06f113544b88c0eed6b30326d30','progress','{"stage":"prepare","message":"enumerating candidates for 2 nodes","done":null,"total":null,"best_us":null}',1798284355988);
INSERT INTO "job_events" VALUES(5,'3c7ec06f113544b88c0eed6b30326d30','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":1,"total":3,"best_us":null}',1798284357048);
INSERT INTO "job_events" VALUES(6,'3c7ec06f113544b88c0eed6b30326d30','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":2,"total":3,"best_us":null}',1798284357075);
INSERT INTO "job_events" VALUES(7,'3c7ec06f113544b88c0eed6b30326d30','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":3,"total":3,"best_us":null}',1798284357111);
INSERT INTO "job_events" VALUES(8,'3c7ec06f113544b88c0eed6b30326d30','progress','{"stage":"search","message":"searching for the cheapest partitions and layouts","done":null,"total":null,"best_us":null}',1798284357131);
INSERT INTO "job_events" VALUES(9,'3c7ec06f113544b88c0eed6b30326d30','progress','{"stage":"race","message":"checking onnxruntime on the whole model","done":null,"total":null,"best_us":18.348}',1798284357200);
INSERT INTO "job_events" VALUES(10,'3c7ec06f113544b88c0eed6b30326d30','progress','{"stage":"race","message":"checking and profiling whole plans","done":null,"total":null,"best_us":18.348}',1798284357297);
INSERT INTO "job_events" VALUES(11,'3c7ec06f113544b88c0eed6b30326d30','progress','{"stage":"race","message":"racing the plan against the baselines","done":null,"total":null,"best_us":18.348}',1798284357454);
INSERT INTO "job_events" VALUES(12,'3c7ec06f113544b88c0eed6b30326d30','state','{"state":"succeeded"}',1798284358972);
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	idempotency_key TEXT, 
	graph_id TEXT NOT NULL, 
	options TEXT NOT NULL, 
	state TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	needs TEXT NOT NULL, 
	device_kind TEXT, 
	device_model TEXT, 
	device_fingerprint TEXT, 
	profile TEXT, 
	checkpoint TEXT, 
	next_task TEXT, 
	measuring_ns BIGINT NOT NULL, 
	worked_ns BIGINT NOT NULL, 
	progress TEXT, 
	result TEXT, 
	latency_ns BIGINT, 
	speedup DOUBLE, 
	measured INTEGER, 
	cached INTEGER, 
	setup TEXT, 
	"plan" TEXT, 
	explanation TEXT, 
	error TEXT, 
	bad_input BOOLEAN NOT NULL, 
	created_ms BIGINT NOT NULL, 
	started_ms BIGINT, 
	finished_ms BIGINT, 
	CONSTRAINT pk_jobs PRIMARY KEY (number), 
	CONSTRAINT fk_jobs_graph_id FOREIGN KEY(graph_id) REFERENCES graphs (id), 
	CONSTRAINT uq_jobs_id UNIQUE (id), 
	CONSTRAINT uq_jobs_idempotency_key UNIQUE (idempotency_key)
);
INSERT INTO "jobs" VALUES(1,'3c7ec06f113544b88c0eed6b30326d30','90149aa70c474d4cb5f9b58bbf12940e','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','{"dims":{},"inputs":null,"device":null,"device_model":null,"threads":1,"precision":null,"tolerance":null,"budget":null,"backends":["c","onnxruntime"],"specs":[],"pins":{"dense":"c","act":"onnxruntime"},"excludes":{},"fresh":false,"layouts":{},"mesh":null,"placements":{},"memory_limit":null,"links":{}}','succeeded','private-346e750037df4ba9b2584fbd848dad24','{"backends":["c","onnxruntime","c","onnxruntime"],"model":null}','cpu','Intel(R) Xeon(R) Processor @ 2.00GHz','a585f2afa19e1bb8','4a6646b467479d1a',NULL,NULL,782592581,1903630924,'{"stage":"race","message":"racing the plan against the baselines","done":null,"total":null,"best_us":18.348}','{"latency_us":45.65950001733654,"spread_us":6.470500096611431,"predicted_us":61.006000004574716,"predicted_source":"measured","sharding":null,"baselines":{"onnxruntime":38.32950000060009},"baseline_spreads_us":{"onnxruntime":7.073750026620473},"max_error":0.0,"tolerance":0.0001,"candidates":3,"measured":3,"cached":0,"unmeasured":0,"outcomes":{"ok":3},"partitions":[{"backend":"c","rule_name":"c.MatMul","nodes":["dense"],"cost_us":0.408,"alone_us":0.072,"cost_key":"5a28ddc013f03afb14e4c07e093b03d9a50bfde5db550ab061d45ebd4eef395b","cost_source":"measured","schedule":{"block_kb":256,"rows":2,"vectors":1}},{"backend":"onnxruntime","rule_name":"onnxruntime.Relu","nodes":["act"],"cost_us":60.598000004574715,"alone_us":18.276,"cost_key":"e6a1e1622bf4965176706acade7edaa946de849c6d384f52e437e9d6fb89a447","cost_source":"measured","schedule":{}}],"conversions":[],"layouts":{},"device":{"kind":"cpu","model":"Intel(R) Xeon(R) Processor @ 2.00GHz","isa":"avx512","details":{"machine":"x86_64","system":"Linux"},"index":0,"cores":2},"backend_versions":{"c":"c1f5ac3fc2b7+18ee11c6","onnxruntime":"1.32.0"},"threads":1,"precision":"fp32","dims":{},"sizes":[],"raced":true,"budget_exhausted":false,"notes":["onnxruntime could not be the plan: a pin gives ''dense'' to c.","Passing over onnxruntime costs 7.3 us a run.","Other work disturbed the race; with the device idle, --fresh may find a faster plan."]}',45660,8.39463857161087845248e-01,3,0,'{"spread_us":6.470500096611431,"device":{"kind":"cpu","model":"Intel(R) Xeon(R) Processor @ 2.00GHz","isa":"avx512","details":{"machine":"x86_64","system":"Linux"},"index":0,"cores":2},"backend_versions":{"c":"c1f5ac3fc2b7+18ee11c6","onnxruntime":"1.32.0"},"threads":1,"precision":"fp32","dims":{},"raced":true}','aab0b0eb4870ed3ad0e9ae87ade94cd3c3ace3f668cab7e1ac6c13348428e5c0','d53ba338c260e5694d32c1821748dfcd2cdc6324cebfdf096cf1d03bb9c1ac8d',NULL,0,1798284355099,1798284355186,1798284358968);
CREATE TABLE layouts (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	graph_id TEXT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	tensor TEXT NOT NULL, 
	shape TEXT NOT NULL, 
	axis_order TEXT NOT NULL, 
	layout TEXT NOT NULL, 
	mesh TEXT, 
	placement TEXT, 
	CONSTRAINT pk_layouts PRIMARY KEY (id), 
	CONSTRAINT fk_layouts_graph_id FOREIGN KEY(graph_id) REFERENCES graphs (id), 
	CONSTRAINT fk_layouts_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "layouts" VALUES(1,'3c7ec06f113544b88c0eed6b30326d30','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','a585f2afa19e1bb8','x','[2,8]','[0,1]','row_major',NULL,NULL);
INSERT INTO "layouts" VALUES(2,'3c7ec06f113544b88c0eed6b30326d30','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','a585f2afa19e1bb8','h','[2,4]','[0,1]','row_major',NULL,NULL);
INSERT INTO "layouts" VALUES(3,'3c7ec06f113544b88c0eed6b30326d30','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','a585f2afa19e1bb8','y','[2,4]','[0,1]','row_major',NULL,NULL);
CREATE TABLE reservations (
	"key" TEXT NOT NULL, 
	worker_id TEXT NOT NULL, 
	due_ms BIGINT NOT NULL, 
	CONSTRAINT pk_reservations PRIMARY KEY ("key")
);
CREATE TABLE specs (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	spec TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_specs PRIMARY KEY (id), 
	CONSTRAINT uq_specs_name_version UNIQUE (name, version)
);
INSERT INTO "specs" VALUES(1,'example',1,'{"name":"example","rule":{"rule":"pattern","name":"","pattern":"Relu(_)","where":[]},"external":false}',1798284360194);
CREATE TABLE tasks (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	payload TEXT, 
	state TEXT NOT NULL, 
	attempt INTEGER NOT NULL, 
	losses INTEGER NOT NULL, 
	resends INTEGER NOT NULL, 
	worker_id TEXT, 
	awaited_key TEXT, 
	queued_ms BIGINT NOT NULL, 
	due_ms BIGINT NOT NULL, 
	CONSTRAINT pk_tasks PRIMARY KEY (id), 
	CONSTRAINT fk_tasks_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "tasks" VALUES(1,'3c7ec06f113544b88c0eed6b30326d30','prepare',NULL,'done',1,0,0,'c922fa6ce0284a8493748a354a43fac7',NULL,1798284355111,1798284375182);
INSERT INTO "tasks" VALUES(2,'3c7ec06f113544b88c0eed6b30326d30','measure',NULL,'done',1,0,0,'c922fa6ce0284a8493748a354a43fac7',NULL,1798284356261,1798284376297);
INSERT INTO "tasks" VALUES(3,'3c7ec06f113544b88c0eed6b30326d30','search',NULL,'done',1,0,0,'c922fa6ce0284a8493748a354a43fac7',NULL,1798284357117,1798284377127);
INSERT INTO "tasks" VALUES(4,'3c7ec06f113544b88c0eed6b30326d30','race',NULL,'done',1,0,0,'c922fa6ce0284a8493748a354a43fac7',NULL,1798284357164,1798284377175);
CREATE TABLE tokens (
	id TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	role TEXT NOT NULL, 
	name TEXT NOT NULL, 
	requests_per_minute INTEGER NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_tokens PRIMARY KEY (id), 
	CONSTRAINT uq_tokens_digest UNIQUE (digest)
);
INSERT INTO "tokens" VALUES('acdbe327d0fb','db12060af15eda70bf5c31eef410cef959f7131b1d702baa11b9d145e34e6823','read','example',60000,1798284360197);
CREATE TABLE verdicts (
	"key" TEXT NOT NULL, 
	verdict TEXT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	job_id TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_verdicts PRIMARY KEY ("key")
);
INSERT INTO "verdicts" VALUES('1f5d67f26680908d0c4955af8e7291400a959a88f5d69a3a41334d8d96976d6c','{"winner":{"partitions":[{"proposal":{"kind":"partition","backend":"c","rule_name":"c.MatMul","nodes":[0],"layouts":[null,null],"key":"5a28ddc013f03afb14e4c07e093b03d9a50bfde5db550ab061d45ebd4eef395b","tensor":""},"schedule":{"block_kb":256,"rows":2,"vectors":1},"cost_us":0.072,"measured":true},{"proposal":{"kind":"partition","backend":"onnxruntime","rule_name":"onnxruntime.Relu","nodes":[1],"layouts":[null,null],"key":"e6a1e1622bf4965176706acade7edaa946de849c6d384f52e437e9d6fb89a447","tensor":""},"schedule":{},"cost_us":18.276,"measured":true}],"conversions":[],"orders":[],"in_place":false,"side_by_side":false},"timing":{"median_us":45.65950001733654,"spread_us":6.470500096611431,"samples":210,"disturbed":true},"in_context_us":{"5a28ddc013f03afb14e4c07e093b03d9a50bfde5db550ab061d45ebd4eef395b":0.408,"e6a1e1622bf4965176706acade7edaa946de849c6d384f52e437e9d6fb89a447":60.598000004574715},"baselines":{"onnxruntime":{"median_us":38.32950000060009,"spread_us":7.073750026620473,"samples":210,"disturbed":true}},"candidates":3,"outcomes":{"ok":3},"merged":[],"graph_id":"cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670","notes":["onnxruntime could not be the plan: a pin gives ''dense'' to c.","Passing over onnxruntime costs 7.3 us a run.","Other work disturbed the race; with the device idle, --fresh may find a faster plan."]}','a585f2afa19e1bb8','3c7ec06f113544b88c0eed6b30326d30',1798284358966);
CREATE TABLE withdrawals (
	subject TEXT NOT NULL, 
	until_ms BIGINT NOT NULL, 
	CONSTRAINT pk_withdrawals PRIMARY KEY (subject)
);
INSERT INTO "withdrawals" VALUES('5148ad1a0380e8ea',1798284360251);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	host TEXT NOT NULL, 
	pid INTEGER NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	offer TEXT NOT NULL, 
	fault TEXT, 
	retired BOOLEAN NOT NULL, 
	started_ms BIGINT NOT NULL, 
	seen_ms BIGINT NOT NULL, 
	CONSTRAINT pk_workers PRIMARY KEY (id), 
	CONSTRAINT fk_workers_device_fingerprint FOREIGN KEY(device_fingerprint) REFERENCES devices (fingerprint)
);
INSERT INTO "workers" VALUES('c922fa6ce0284a8493748a354a43fac7','private-346e750037df4ba9b2584fbd848dad24','example',5913,'a585f2afa19e1bb8','4a6646b467479d1a','{"device":{"kind":"cpu","model":"Intel(R) Xeon(R) Processor @ 2.00GHz","isa":"avx512","details":{"machine":"x86_64","system":"Linux"},"index":0,"cores":2},"backends":[{"name":"c","version":"c1f5ac3fc2b7+18ee11c6","unavailable":null},{"name":"cublas","version":null,"unavailable":"runs only on cuda devices"},{"name":"cudnn","version":null,"unavailable":"runs only on cuda devices"},{"name":"cupy","version":null,"unavailable":"runs only on cuda devices"},{"name":"onnxruntime","version":"1.32.0","unavailable":null},{"name":"openvino","version":"2026.5.1","unavailable":null}],"cuda_unavailable":"no GPU can be used: the NVIDIA driver is missing, or too old for CUDA 13; install release 580 or later, or use --device cpu"}',NULL,1,1798284354253,1798284359411);
CREATE INDEX ix_jobs_graph_id_number ON jobs (graph_id, number);
CREATE INDEX ix_jobs_state_number ON jobs (state, number);
CREATE INDEX ix_tasks_job_id_state ON tasks (job_id, state);
CREATE INDEX ix_tasks_state_due_ms ON tasks (state, due_ms);
CREATE INDEX ix_job_events_job_id_id ON job_events (job_id, id);
CREATE INDEX ix_costs_key_source_cost_ns_outcome ON costs ("key", source, cost_ns, outcome);
CREATE INDEX ix_costs_id_kind_shape_bits ON costs (id, kind, shape_bits);
CREATE INDEX ix_costs_kind_elements ON costs (kind, elements);
CREATE INDEX ix_costs_family_device_fingerprint_id ON costs (family, device_fingerprint, id);
CREATE INDEX ix_costs_job_id ON costs (job_id);
CREATE INDEX ix_cost_stamps_serial ON cost_stamps (serial);
CREATE INDEX ix_layouts_graph_id ON layouts (graph_id);
CREATE INDEX ix_layouts_job_id ON layouts (job_id);
COMMIT;
